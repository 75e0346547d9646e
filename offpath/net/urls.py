"""Requesting a user's URL exactly as it was written."""

import string
from functools import lru_cache
from urllib.parse import quote

from yarl import URL


@lru_cache(maxsize=1024)
def as_given(url: str) -> URL:
    """Keeps the path and query byte for byte. aiohttp would normalise their escapes, which breaks a signed URL."""
    parsed, given = URL(url), URL(url, encoded=True)
    return URL.build(
        scheme=parsed.scheme,
        authority=parsed.raw_authority,
        path=quote(given.raw_path, safe=string.punctuation),
        query_string=quote(given.raw_query_string, safe=string.punctuation),
        encoded=True,
    )
