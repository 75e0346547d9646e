"""Attempts at requests that carry no idempotency key. See lua/turns/attempts.lua."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from offpath.store.channel import Channel

Outcome = Literal["answered", "lost", "doubtful"]


class StoredAttempt(TypedDict):
    token: str
    request: str  # The same for one tenant's equal requests.
    process: str
    count: int  # How many attempts its client made before.


class Ending(StoredAttempt):
    outcome: Outcome
    turn: str | None


class Takeover(TypedDict, total=False):
    """Empty if there is nothing to take over."""

    turn: str
    since: int  # Set if the store cannot tell yet. Ask again with this value.


class Attempts:
    def __init__(self, channel: Channel) -> None:
        self._ask = channel.ask

    async def take_over(self, retry: StoredAttempt, since: int | None) -> Takeover:
        takeover: Takeover | None = await self._ask("take_over_attempt", {"attempt": retry, "since": since})
        return takeover or {}

    async def report(self, process: str | None, endings: Sequence[Ending]) -> None:
        """With `process`, this is also that process's heartbeat, and must include all of its endings."""
        await self._ask("report_attempts", {"process": process, "endings": endings})
