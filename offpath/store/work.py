"""What workers do: claim, report, finish and sweep."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from offpath import jsontext
from offpath.store.channel import Channel


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


class Claim(TypedDict):
    id: str
    ticket: str  # The right to change the record, until the store gives it to another.
    tenant: str
    queue: str
    task: str  # The Celery task that runs it,
    task_id: str
    label: str  # and the name that Flower shows.


class StepClaim(Claim):
    conversation: str
    step: int
    calls: int  # Requested so far in this turn.
    retried: int
    options: str
    context: str
    failures: str  # "signature:status:step" for each call that did not succeed, separated by spaces.
    history: list[str]
    window: int  # How many older entries are left out of `history`.


class CallClaim(Claim):
    name: str
    arguments: str
    attempt: int
    retried: int
    isolate: bool
    screen: bool  # No step has shown these arguments to the before_call hooks.
    context: str
    turn: NotRequired[str]
    conversation: NotRequired[str]
    batch: NotRequired[str]


class DeliveryClaim(Claim):
    type: str
    subject: str
    created: int
    tried: int
    data: str
    target: str


class CallPlan(TypedDict, total=False):
    """A checked request, and how the store is to treat it."""

    name: str
    label: str  # For metrics: never a name that a model or a client made up.
    arguments: bytes
    signature: str
    status: Literal["queued", "needs_approval", "needs_result", "rejected"]
    error: bytes
    queue: str
    timeout: int
    idempotent: bool
    status_text: str | None
    wait: int
    approver: str
    client: bool


class StepOutcome(TypedDict, total=False):
    status: Literal["answered", "requested", "retry", "failed"]
    usage: tuple[int, int]
    entry: bytes
    answer: bytes
    calls: list[CallPlan]
    error: bytes
    delay: int
    input_at_fault: bool
    results_at_fault: bool
    too_long: bool


class CallOutcome(TypedDict, total=False):
    status: Literal["succeeded", "failed", "rejected", "interrupted", "retry", "deferred"]
    result: bytes
    error: bytes
    told: bytes | None  # What the model sees instead of the result or the error.
    delay: int


class DeliveryOutcome(TypedDict):
    status: Literal["delivered", "retry", "failed"]
    http_status: int | None
    error: str | None
    delay: int


Outcome = StepOutcome | CallOutcome | DeliveryOutcome


def failure_code(outcome: Outcome) -> str | None:
    """Why the work did not succeed, in a word that holds nobody's text."""
    error = outcome.get("error")
    if isinstance(error, bytes):
        return str(jsontext.loads(error)["code"])
    return outcome["status"] if outcome["status"] in ("retry", "failed") else None


class Work:
    def __init__(self, channel: Channel) -> None:
        self._ask = channel.ask

    def claim(
        self, worker: str, token: int, queue: str, ids: Sequence[str], history_bytes: int
    ) -> "asyncio.Future[list[Claim]]":
        request = {"worker": worker, "token": token, "queue": queue, "ids": ids, "history_bytes": history_bytes}
        return self._ask("claim", request)

    def finish(
        self, worker: str, ticket: str, outcome: Outcome, room: Mapping[str, int], history_bytes: int
    ) -> "asyncio.Future[list[Claim]]":
        """Finish, and claim the work that follows, as far as `room` has slots for it by queue."""
        request = {"worker": worker, "ticket": ticket, "outcome": outcome, "room": room, "history_bytes": history_bytes}
        return self._ask("finish_and_take", request)

    def time_out(self, worker: str, ticket: str, outcome: Outcome) -> "asyncio.Future[None]":
        """Record an outcome while the code still runs, and so still holds its slot."""
        return self._ask("finish", {"worker": worker, "ticket": ticket, "outcome": outcome, "still_running": True})

    def abandon(self, worker: str, ticket: str, cause: Literal["stopped", "died"]) -> "asyncio.Future[None]":
        return self._ask("finish", {"worker": worker, "ticket": ticket, "cause": cause})

    def stream_text(self, ticket: str, number: int, text: str) -> "asyncio.Future[None]":
        return self._ask("stream_text", {"ticket": ticket, "number": number, "text": text})

    def progress(self, ticket: str, text: str) -> "asyncio.Future[None]":
        return self._ask("progress", {"ticket": ticket, "text": text})

    def older_history(self, tenant: str, conversation: str, before: int) -> "asyncio.Future[list[str]]":
        """Some of the entries just before position `before`."""
        return self._ask("older_history", {"tenant": tenant, "conversation": conversation, "before": before})

    def revoke(self, record_id: str) -> "asyncio.Future[None]":
        return self._ask("revoke", {"id": record_id})

    def heartbeat(self, worker: str, consuming: Sequence[str]) -> "asyncio.Future[list[str]]":
        """Returns the tickets whose work should stop."""
        return self._ask("heartbeat", {"worker": worker, "consuming": consuming})

    async def sweep(self, queues: Sequence[str], retention: Mapping[str, float]) -> float:
        """Returns the seconds until the next sweep is due."""
        spans = {kind: milliseconds(seconds) for kind, seconds in retention.items()}
        return float(await self._ask("sweep", {"queues": queues, "retention": spans})) / 1000

    async def retire(self, worker: str) -> None:
        while await self._ask("retire", {"worker": worker}):
            pass
