"""When a delivery is tried again."""

import random

_MINUTE, _HOUR = 60, 3600
# The wait before each attempt. Ten attempts span 75 hours.
DELAYS = (0, 5, 5 * _MINUTE, 30 * _MINUTE, 2 * _HOUR, 5 * _HOUR, 10 * _HOUR, 14 * _HOUR, 20 * _HOUR, 24 * _HOUR)
JITTER = 0.1
MAX_RETRY_AFTER = 24 * _HOUR


def next_delay(attempts_made: int, retry_after: float | None) -> float | None:
    """Seconds until the next attempt, or None to give up.

    Retry-After can only lengthen a wait: otherwise a receiver that keeps asking for one second would use up
    three days' attempts in ten seconds. Jitter also only lengthens, so no attempt comes before Retry-After.
    """
    if attempts_made >= len(DELAYS):
        return None
    delay = max(DELAYS[attempts_made], min(retry_after or 0, MAX_RETRY_AFTER))
    return delay * random.uniform(1, 1 + JITTER)
