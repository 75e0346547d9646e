"""Which tools are kept away from the others, because they stalled, hung or crashed a process."""

import itertools
import logging
import math
import time
from typing import NamedTuple

from .process import Fault

log = logging.getLogger("offpath.tools")

PROBATION_SECONDS = 600
PROBATION_GROUPS = 4  # Bounds the processes that one fault with many suspects can start.
WARNING_PERIOD = 60
_ADVICE = {
    "stalled": "blocked its process. An async tool must await and not block, and one that computes needs isolate=True",
    "crashed": "crashed its process",
    "hung": "ran on past its timeout. Its slot is free again, and its process ends once the other calls in it have",
}


class _Placement(NamedTuple):
    group: str
    until: float


class Quarantine:
    def __init__(self) -> None:
        self._placements: dict[str, _Placement] = {}
        self._isolated_until: dict[str, float] = {}
        self._warned: dict[tuple[str, Fault], float] = {}
        self._probation_groups = itertools.cycle(f"(suspects {n})" for n in range(PROBATION_GROUPS))

    def group_of(self, tool: str) -> str | None:
        """The group of processes that a quarantined tool must use in place of the shared ones."""
        placement = self._placements.get(tool)
        return placement.group if placement and placement.until > time.monotonic() else None

    def is_isolated(self, tool: str) -> bool:
        return self._isolated_until.get(tool, 0) > time.monotonic()

    def note(self, fault: Fault, suspects: set[str], detail: str, sigkill: bool) -> list[str]:
        """Returns the tools to count the fault against. `sigkill` says that SIGKILL ended the process."""
        now = time.monotonic()
        if len(suspects) == 1:
            [tool] = suspects
            # SIGKILL comes from outside, as when memory runs out, so the first one proves nothing.
            if not sigkill or self.group_of(tool):
                self._blame(tool, fault, detail, now)
                return [tool]
        # Spread the suspects over several processes, so that the next fault narrows them down.
        for tool in sorted(suspects):
            if self.group_of(tool) != tool:
                self._placements[tool] = _Placement(next(self._probation_groups), now + PROBATION_SECONDS)
        named = f"One of these may be the cause, so they run apart for now: {', '.join(sorted(suspects))}"
        log.warning("A tools' process %s. %s", detail or fault, named if suspects else "No call was running in it")
        return sorted(suspects) or ["(none)"]

    def _blame(self, tool: str, fault: Fault, detail: str, now: float) -> None:
        permanent = fault != "hung" or self._placements.get(tool) == (tool, math.inf)
        self._placements[tool] = _Placement(tool, math.inf if permanent else now + PROBATION_SECONDS)
        if fault == "crashed":
            self._isolated_until[tool] = now + PROBATION_SECONDS
        if now > self._warned.get((tool, fault), -math.inf) + WARNING_PERIOD:
            self._warned[tool, fault] = now
            ending = f". The process {detail}" if detail else ""
            log.warning("Tool %s %s. It now runs in processes of its own%s", tool, _ADVICE[fault], ending)
