"""How full Redis is."""

import logging
from typing import Literal, NamedTuple

log = logging.getLogger("offpath.store")

Level = Literal["ok", "low", "full"]  # When it is low, batches pause. When it is full, new work is refused too.

# A request is refused if it would not fit, so the limit is approached and never quite reached.
_NEARLY = 0.995
_CLEARLY_BELOW = 0.98  # Hysteresis: memory use fluctuates, and the level should not flap.


class Memory(NamedTuple):
    used: int
    most: int  # `maxmemory`, or else the machine's memory. 0 if Redis tells neither.
    level: Level


class MemoryWatch:
    """Logs each change of level, once."""

    def __init__(self) -> None:
        self._level: Level = "ok"

    def note(self, used: int, most: int, low_at: int, full_at: int) -> Memory:
        level: Level = "ok"
        if most and used >= full_at * (_CLEARLY_BELOW if self._level == "full" else _NEARLY):
            level = "full"
        elif most and used >= low_at * (_NEARLY if self._level == "ok" else _CLEARLY_BELOW):
            level = "low"
        if level != self._level:
            self._level = level
            _log_change(level, f"{used / 2**20:,.0f} of {most / 2**20:,.0f} MB in use")
        return Memory(used, most, level)


def _log_change(level: Level, use: str) -> None:
    advice = "Raise its maxmemory, or delete batches and conversations"
    if level == "full":
        log.error("Redis is full (%s), so new work is refused. %s", use, advice)
    elif level == "low":
        log.warning("Redis is short of memory (%s), so batches pause. %s", use, advice)
    else:
        log.info("Redis has room again (%s)", use)
