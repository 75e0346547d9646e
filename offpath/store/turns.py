"""What clients do with turns, calls and conversations. Records come back as finished JSON text."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

from offpath.store.attempts import StoredAttempt
from offpath.store.calls import CallOutcome
from offpath.store.channel import Channel, Refused


class Page(NamedTuple):
    items: list[str]
    more: bool


def read_page(answer: dict[str, Any]) -> Page:
    return Page(answer["items"], answer["more"])


class Event(NamedTuple):
    id: int
    type: str
    json: str


class EventPage(NamedTuple):
    events: list[Event]
    total: int
    ended: bool


class Webhook(TypedDict):
    host: str
    events: str  # Separated by spaces.
    timeout: int  # Milliseconds, as every span that the store is given.


class NewTurn(TypedDict):
    id: str
    tenant: str
    conversation: str
    message: bytes  # Its text, as a JSON string.
    attachments: list[str]  # Their media types.
    entry: bytes  # For the history.
    blobs: dict[str, bytes]  # options (for steps), context (for tools), metadata, target (for deliveries)
    options: str  # A digest. Turns merge only if theirs agree.
    webhook: Webhook | None
    if_busy: str
    key: str | None  # The idempotency key, with a digest of its request.
    fingerprint: str | None
    size: int
    step_timeout: int
    turn_timeout: int
    max_backlog: int
    earlier: NotRequired[list[bytes]]  # Entries that go before its own,
    later: NotRequired[list[bytes]]  # and after it.
    follows: NotRequired[str | None]  # A turn to go on from. `conversation` then only names a branch, if it takes one.
    attempt: NotRequired[StoredAttempt | None]  # Lets a retry without a key find the turn.


class StoredLeg(TypedDict):
    """See legs.lua."""

    turn: str
    label: str
    step: int  # The turn's latest, and how often it has been tried.
    attempt: int
    tokens: list[list[int]]  # For each client call: its step, and the turn's input and output tokens until then.


class Message(TypedDict):
    entry: bytes  # For the history.
    item: bytes  # For readers of the conversation.


class CallAddress(TypedDict):
    id: str
    tenant: str
    turn: str | None  # Set for a link's token, which reaches only what the end user may settle in that turn.


class Decision(TypedDict):
    fingerprint: str  # Tells a repeat from a conflict.
    by: str
    reason: str | None


class Turns:
    def __init__(self, channel: Channel) -> None:
        self._ask = channel.ask

    async def accept(self, turn: NewTurn) -> tuple[str, str]:
        """Returns the id and JSON of the new turn, or of the one that the request repeats or merges into."""
        accepted = await self._ask("accept", turn)
        return accepted["id"], accepted["json"]

    async def read(self, tenant: str, turn_id: str, brief: bool = False) -> str:
        """Here and below, `brief` leaves out the calls' outcomes, which may be large."""
        return str(await self._ask("turn", {"tenant": tenant, "id": turn_id, "brief": brief}))

    async def read_if_changed(self, tenant: str, turn_id: str, after: int | None, brief: bool = False) -> str | None:
        """The turn once it is past version `after` or, without that, once it is not `looking_it_up`."""
        request = {"tenant": tenant, "id": turn_id, "after": after, "settled": after is None, "brief": brief}
        return await self._ask("turn", request) or None

    async def events(self, tenant: str, turn_id: str, after: int, brief: bool = False) -> EventPage:
        page = await self._ask("events", {"tenant": tenant, "id": turn_id, "after": after, "brief": brief})
        events = [Event(number, *item.split(" ", 1)) for number, item in enumerate(page["items"], after + 1)]
        return EventPage(events, page["total"], page["ended"])

    async def cancel(self, tenant: str, turn_id: str, brief: bool = False) -> str:
        return str(await self._ask("cancel_turn", {"tenant": tenant, "id": turn_id, "brief": brief}))

    async def retry(self, tenant: str, turn_id: str, key: str | None, bounds: Mapping[str, int]) -> str:
        """`bounds` has NewTurn's `step_timeout`, `turn_timeout` and `max_backlog`."""
        request = {"tenant": tenant, "id": turn_id, "token": key or secrets.token_hex(12), **bounds}
        return str(await self._ask("retry_turn", request))

    async def read_call(self, call: CallAddress) -> str:
        return str(await self._ask("call", call))

    async def approve(
        self, call: CallAddress, decision: Decision, arguments: bytes | None, signature: str | None = None
    ) -> str | None:
        request = {**call, **decision, "arguments": arguments, "signature": signature}
        return await self._ask("approve", request) or None

    async def deny(self, call: CallAddress, decision: Decision, error: bytes) -> str | None:
        return await self._ask("deny", {**call, **decision, "error": error}) or None

    async def give_result(
        self, call: CallAddress, fingerprint: str, outcome: CallOutcome, by_callback: bool
    ) -> str | None:
        request = {**call, "fingerprint": fingerprint, "outcome": outcome, "by_callback": by_callback}
        return await self._ask("give_result", request) or None

    async def read_leg(self, tenant: str, turn_id: str, step: int) -> StoredLeg:
        leg: StoredLeg = await self._ask("leg", {"tenant": tenant, "id": turn_id, "step": step})
        return leg

    async def begin_leg(
        self,
        tenant: str,
        turn_id: str,
        step: int,
        fingerprint: str,
        outcomes: Mapping[str, CallOutcome],
        blobs: Mapping[str, bytes],
    ) -> None:
        """`outcomes` has one for each of the step's client calls, by id. `blobs` are the label and the options."""
        request = {"tenant": tenant, "id": turn_id, "step": step, "fingerprint": fingerprint, "outcomes": outcomes}
        await self._ask("begin_leg", {**request, **blobs})

    async def read_conversation(self, tenant: str, conversation: str, after: int, limit: int) -> tuple[Page, int]:
        """A page of its turns and appended messages, and how many there are."""
        request = {"tenant": tenant, "conversation": conversation, "after": after, "limit": limit}
        answer = await self._ask("conversation", request)
        return read_page(answer), answer["total"]

    async def append_messages(
        self,
        tenant: str,
        conversation: str,
        messages: Sequence[Message],
        key: str | None = None,
        fingerprint: str | None = None,
    ) -> None:
        size = sum(len(message["entry"]) + len(message["item"]) for message in messages)
        request = {"tenant": tenant, "conversation": conversation, "messages": messages, "size": size}
        await self._ask(
            "append_messages", {**request, "key": key, "fingerprint": fingerprint, "token": secrets.token_hex(12)}
        )

    async def delete_conversation(self, tenant: str, conversation: str) -> None:
        request = {"tenant": tenant, "conversation": conversation}
        more = await self._ask("delete_conversation", request)
        try:
            while more:
                more = await self._ask("delete_conversation", request)
        except Refused:  # A sweep finished the job.
            pass
