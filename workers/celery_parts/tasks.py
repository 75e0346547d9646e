"""Runs a coroutine as a Celery task.

Celery's tracer is synchronous, so it runs in a greenlet. The task's body switches back to the event loop, which
awaits the coroutine and then lets the tracer finish. Celery's task signals fire as they do in any worker.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from celery import Celery
from celery.app.trace import build_tracer
from greenlet import getcurrent, greenlet

from offpath.store.claims import Claim

T = TypeVar("T")
MOST_IDLE_GREENLETS = 1000  # Making one costs more than a whole instant call.


def _body(record_id: str) -> None:
    getcurrent().parent.switch()


def _trace_tasks(tracer: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    while True:
        tracer(*arguments)
        tracer, arguments = getcurrent().parent.switch()


class TaskRunner:
    def __init__(self, app: Celery, hostname: str, names: Sequence[str]) -> None:
        self._hostname = hostname
        tasks = {name: app.task(name=name, shared=False, lazy=False)(_body) for name in names}
        self._tracers = {name: build_tracer(name, task, app.loader, hostname, app=app) for name, task in tasks.items()}
        self._idle: list[greenlet] = []

    async def run(self, claim: Claim, work: Awaitable[T]) -> T:
        request = {"id": claim["task_id"], "shadow": claim["label"], "hostname": self._hostname}
        tracing = self._idle.pop() if self._idle else greenlet(_trace_tasks)
        tracing.gr_context = getcurrent().gr_context  # What a signal handler sets, the coroutine sees.
        tracing.switch(self._tracers[claim["task"]], (claim["task_id"], (claim["id"],), {}, request))
        try:
            return await work
        finally:
            tracing.switch()
            tracing.gr_context = None
            if len(self._idle) < MOST_IDLE_GREENLETS:
                self._idle.append(tracing)
