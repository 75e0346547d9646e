"""Durations, and rates such as `100/m`, in a setting or a tool's option."""

import re
from typing import Annotated, NamedTuple

from pydantic import Field

# A thousand years, which is long enough to mean "never". Far past that, the store's times would lose precision.
Seconds = Annotated[float, Field(gt=0, le=1000 * 365 * 86_400, allow_inf_nan=False)]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_RATE = re.compile(r"\s*([1-9]\d*)\s*/\s*([1-9]\d*)?\s*(s|sec|second|m|min|minute|h|hour|d|day)s?\s*")


class Rate(NamedTuple):
    """At most `starts` in any span of `seconds`."""

    starts: int
    seconds: int


def parse_rate(text: str) -> Rate:
    match = _RATE.fullmatch(text)
    if not match or text.rstrip().endswith("ms"):
        raise ValueError(f"{text!r} is not a rate; write it like 10/s, 100/m, 5000/h, 20000/d or 30/10s")
    starts, spans, unit = match.groups()
    return Rate(int(starts), int(spans or 1) * _SECONDS[unit[0]])
