"""Rates as people write them: `100/m`."""

import re
from typing import NamedTuple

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
