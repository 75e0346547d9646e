"""How long a step or a call waits before its next attempt."""

import random

from offpath.store.work import milliseconds

FIRST_SECONDS = 0.5
MAX_SECONDS = 60


def retry_delay(retried: int, asked_for: float | None) -> int:
    """In milliseconds. Jitter only lengthens it, so a retry never comes sooner than `asked_for`."""
    seconds = min(FIRST_SECONDS * 2 ** min(retried, 20), MAX_SECONDS) if asked_for is None else asked_for
    return milliseconds(seconds * random.uniform(1, 1.25))
