"""The Idempotency-Key header."""

from collections.abc import Mapping

from offpath.ids import digest

from ..problems import invalid

MAX_IDEMPOTENCY_KEY_CHARS = 255


def idempotency_key(headers: Mapping[str, str]) -> str | None:
    key = headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= MAX_IDEMPOTENCY_KEY_CHARS:
        raise invalid([("Idempotency-Key", f"it must have 1 to {MAX_IDEMPOTENCY_KEY_CHARS} characters")])
    return key and digest(key.encode())
