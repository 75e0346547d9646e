"""A worker's tool processes: which one gets a request, and when they start and end."""

import asyncio
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from offpath.errors import SetupError
from offpath.links import Links
from offpath.settings import Settings
from offpath.toolkit import Toolbox

from .messages import Load
from .process import CHECKS, START_SECONDS, Assignment, Fault, NotStarted, ToolProcess
from .quarantine import Quarantine

log = logging.getLogger("offpath.tools")

IDLE_SECONDS = 300
CLEANUP_PERIOD = 10
SLOW_START_SECONDS = 20
_SLOW_START = "Still waiting for the tools' process: an import, a @lifespan or a task that one started has not yielded"


class Group(NamedTuple):
    """Requests in the same group share a process. Requests in different groups never do."""

    lane: str = "chat"
    apart: str | None = None  # The quarantine group, if any.
    isolated: bool = False
    mcp: bool = False  # Only these processes import the MCP SDK, and their calls share each server's connection.


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        toolbox: Toolbox,
        worker: str,
        links: Links | None = None,
        count_fault: Callable[[str, Fault], object] = lambda tool, fault: None,
    ) -> None:
        self.quarantine = Quarantine()
        self._settings = settings
        self._load = Load(settings.model_dump(), list(map(str, sys.path)), toolbox.mcp_listings, worker, links)
        self._count_fault = count_fault
        self._groups: defaultdict[Group, list[ToolProcess]] = defaultdict(list)
        self._processes: set[ToolProcess] = set()
        self._spare: ToolProcess | None = None
        self._start_up_seconds = 0.0
        self._cleanup: asyncio.Task[None] | None = None
        self._closed = False

    async def start(self, group: Group) -> None:
        """Start the first process. It loads the tools while the worker gets on with its own start-up."""
        try:
            await self._process_in(group).subprocess.connected.wait()
        except NotStarted as refusal:
            raise SetupError(refusal.detail) from None

    async def wait_until_ready(self) -> None:
        """Raises SetupError."""
        for process in list(self._processes):
            notice = asyncio.get_running_loop().call_later(SLOW_START_SECONDS, log.warning, _SLOW_START)
            await process.opened.wait()
            notice.cancel()
            if process.start_fault:
                raise SetupError(process.start_fault)
            self._start_up_seconds = time.monotonic() - process.idle_since
        self._cleanup = asyncio.create_task(self._retire_idle_forever())

    async def aclose(self) -> None:
        self._closed = True
        if self._cleanup:
            self._cleanup.cancel()
        for process in self._processes:
            process.subprocess.end(at_once=process.stalled or not process.ready)
        await asyncio.gather(*(process.subprocess.ended for process in self._processes))

    async def run(self, assignment: Assignment, group: Group) -> Any:
        """Returns the answer, or None if the code was stopped. Raises Rejected, NotStarted or Lost."""
        give_up = time.monotonic() + (assignment.timeout if assignment.name == CHECKS else START_SECONDS)
        while not (assignment.stopped or self._closed) and time.monotonic() < give_up:
            if not group.isolated:
                if assignment.name != CHECKS and self.quarantine.is_isolated(assignment.name):
                    break  # It belongs on another queue now.
                if apart := self.quarantine.group_of(assignment.name):
                    group = group._replace(apart=apart)
            try:
                return await self._process_in(group, wait=assignment.name == CHECKS).assign(assignment)
            except NotStarted as refusal:
                if refusal.cause != "moved":
                    raise
        raise NotStarted("busy")

    def _process_in(self, group: Group, wait: bool = False) -> ToolProcess:
        """With `wait`, returns a stalled process if no more may be started."""
        processes, stalled = self._groups[group], []
        for process in processes:
            if process.stalled:
                stalled.append(process)
            elif not process.retired and (process.idle or not group.isolated):
                # From the first call on, keep a spare loaded, so that no call waits for imports after a stall.
                if self._spare is None and not (group.isolated or group.mcp):
                    with suppress(NotStarted):
                        self._spare = self._launch(mcp=False)
                return process
        if group.apart and len(stalled) >= self._settings.process_slots:
            if wait and (usable := [process for process in stalled if not process.retired]):
                return usable[0]
            raise NotStarted("busy")
        if self._spare and not self._spare.retired and not group.mcp:
            process, self._spare = self._spare, None
        else:
            process = self._launch(group.mcp)
        process.open(group.isolated)
        processes.append(process)
        process.subprocess.ended.add_done_callback(lambda _: processes.remove(process))
        return process

    def _launch(self, mcp: bool) -> ToolProcess:
        load = self._load if mcp else self._load._replace(settings=self._load.settings | {"mcp": []}, mcp_listings={})
        try:
            process = ToolProcess(load, self._on_fault)
        except OSError as error:
            raise NotStarted("broken", f"No process could be started: {error.strerror}.") from None
        self._processes.add(process)
        process.subprocess.ended.add_done_callback(lambda _: self._forget(process))
        return process

    def _forget(self, process: ToolProcess) -> None:
        self._processes.discard(process)
        if process.start_fault and self._cleanup and not self._closed:
            log.error("A tools' process could not start. %s", process.start_fault)

    def _on_fault(self, process: ToolProcess, fault: Fault, suspects: set[str], detail: str) -> None:
        if process.isolated and suspects:
            log.error("The isolated process of tool %s %s", *suspects, detail)
        sigkill = fault == "crashed" and process.subprocess.got_sigkill
        for tool in suspects if process.isolated else self.quarantine.note(fault, suspects, detail, sigkill):
            self._count_fault(tool, fault)

    async def _retire_idle_forever(self) -> None:
        while True:
            await asyncio.sleep(CLEANUP_PERIOD)
            if self._spare and self._spare.retired:
                self._spare = None
            for group, processes in self._groups.items():
                usable = [process for process in processes if not process.retired]
                for position, process in enumerate(usable):
                    age = time.monotonic() - process.idle_since
                    if not process.ready and age > max(self._settings.stuck_timeout, 3 * self._start_up_seconds):
                        process.subprocess.end(at_once=True)
                    elif process.ready and process.idle and age > IDLE_SECONDS and (position or group.apart):
                        process.retire()
