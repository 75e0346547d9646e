"""The Retry-After header."""

import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz


def parse_retry_after(header: str) -> float | None:
    """Seconds from now, from either form of the header; None if it is neither."""
    if header.isascii() and header.isdigit():
        return float(header.lstrip("0")[:12] or 0)  # Twelve digits exceed any limit, yet stay finite.
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return max(0.0, mktime_tz(date) - time.time())
    return None
