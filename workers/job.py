"""A piece of claimed work, and what it may use while it runs."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from offpath import jsontext
from offpath.links import Links
from offpath.models.base import Model
from offpath.settings import Settings
from offpath.store import Store
from offpath.store.claims import Claim
from offpath.store.work import Outcome
from offpath.toolkit import Context, Runner, Toolbox
from offpath.webhooks.sender import Sender

C = TypeVar("C", bound=Claim)


@dataclass(frozen=True, eq=False)
class Worker:
    """What one worker process holds open."""

    id: str
    settings: Settings
    store: Store
    toolbox: Toolbox
    runner: Runner
    model: Model | None  # Only a worker of the default queue takes steps.
    sender: Sender
    links: Links


class Job(Generic[C]):
    __slots__ = ("claim", "context", "started", "stopped", "task")

    def __init__(self, claim: C) -> None:
        self.claim = claim
        self.started = time.time()
        self.stopped = False
        self.task: asyncio.Task[Any] | None = None  # Set only while it can be interrupted.
        self.context: Context | None = None

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            if self.context:
                self.context.mark_cancelled()
            if self.task:
                self.task.cancel()


Handler = Callable[[Worker, Job[Any]], Awaitable[Outcome]]


def error_json(code: str, message: str) -> bytes:
    return jsontext.dumps({"code": code, "message": message})
