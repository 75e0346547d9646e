"""Brings back the results of the users' own Celery tasks, and revokes those that are cancelled or overdue."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress

from offpath.store.calls import WatchedTask
from offpath.store.channel import StoreFault
from offpath.toolkit import Outcome, Rejected

from .endings import ending_of, timed_out
from .job import Worker
from .processes.messages import Poll
from .processes.process import Assignment, NotStarted
from .processes.supervisor import Group

log = logging.getLogger("offpath.worker")

POLL_SECONDS = 60
BUSY_PAUSE = 0.02


class CeleryResults:
    def __init__(self, worker: Worker, groups: list[str]) -> None:
        self._worker = worker
        tools = worker.toolbox.tools.values()
        self.tools = [tool.name for tool in tools if tool.runs_elsewhere and tool.options.queue in groups]
        self._polling: dict[str, asyncio.Task[None]] = {}  # By tool, so that one dead backend holds up no other.
        self._failing: set[str] = set()

    async def poll_forever(self) -> None:
        wake = self._worker.task_sent
        while True:
            wake.clear()
            by_tool: defaultdict[str, list[WatchedTask]] = defaultdict(list)
            pause = 1.0
            with suppress(StoreFault):  # Logged already.
                due, pause = await self._worker.calls.poll_tasks([n for n in self.tools if n not in self._polling])
                for task in due:
                    by_tool[task["tool"]].append(task)
            for name, tasks in by_tool.items():
                self._polling[name] = asyncio.create_task(self._poll(name, tasks))
            timer = asyncio.get_running_loop().call_later(max(pause, BUSY_PAUSE), wake.set)
            await wake.wait()
            timer.cancel()

    async def _poll(self, name: str, tasks: list[WatchedTask]) -> None:
        try:
            unwanted = [task["id"] for task in tasks if task["cancelled"] or task["overdue"]]
            outcomes = await self._ask(Poll(name, [task["id"] for task in tasks], unwanted))
            for task in tasks:
                overdue = timed_out(task["timeout"] / 1000, idempotent=False) if task["overdue"] else None
                if outcome := outcomes.get(task["id"], overdue):
                    ending = ending_of(self._worker.settings, outcome, task["shows_model"], idempotent=False)
                    self._worker.calls.end_task(name, task["watch"], ending)
        finally:
            del self._polling[name]
            self._worker.task_sent.set()

    async def _ask(self, poll: Poll) -> dict[str, Outcome]:
        answer: dict[str, Outcome] | str | None = None
        with suppress(NotStarted, Rejected):
            answer = await self._worker.processes.run(Assignment(poll, POLL_SECONDS), Group())
        if isinstance(answer, dict):
            self._failing.discard(poll.name)
            return answer
        if poll.name not in self._failing:
            self._failing.add(poll.name)
            log.warning(
                "The Celery backend or broker of %s fails (%s). Polling goes on", poll.name, answer or "no answer"
            )
        return {}
