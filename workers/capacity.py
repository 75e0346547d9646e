"""What a worker has free for one queue: slots, and bytes for work that is not small."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from offpath.store.claims import Claim, Room

PLENTY_OF_SLOTS = 100
MAX_MEDIUM_BYTES = 1024 * 1024  # As in the store's engine/sizes.lua.
# A follower is work that a job's finish makes ready, and that the worker claims in the same round trip.
FOLLOWER_BYTES_DIVISOR = 32  # Many finishes run at once, so each may reserve only 1/32 of the free bytes.


class Capacity:
    """With `fair_share`, no one tenant may fill it. That is for webhooks, whose duration the tenant controls."""

    def __init__(self, slots: int, budget: int, fair_share: bool) -> None:
        self.free = slots
        self.backlog = False  # These two are copied from the last Claims.
        self.held_back = False
        self.slots = slots
        self._budget = budget
        self._bytes = {"medium": budget, "large": budget}
        self._held: dict[str, Counter[str]] | None = defaultdict(Counter) if fair_share else None
        self._freed = asyncio.Event()

    def take(self, claim: Claim) -> None:
        self._count(claim, 1)

    def release(self, claim: Claim) -> None:
        self._count(claim, -1)
        self._freed.set()

    def _count(self, claim: Claim, change: int) -> None:
        size, amount = claim["size"], change * min(claim["bytes"], self._budget)
        self.free -= change
        if size in self._bytes:
            self._bytes[size] -= amount
        if self._held is not None:
            self._held[claim["tenant"]].update({"slots": change, size: amount})

    async def wait_for_release(self, timeout: float | None = None) -> None:
        self._freed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._freed.wait()

    @contextmanager
    def reserve_for_queue(self, messages: int) -> Iterator[Room]:
        """Reserves the most that a claim request could take, until the store answers."""
        room: Room = {"slots": self.free, "budget": self._budget, "bytes": dict(self._bytes)}
        if self._held is not None:
            room["held"] = {tenant: dict(held) for tenant, held in self._held.items() if held["slots"]}
        with self._reserve(min(messages, self.free), min(messages * MAX_MEDIUM_BYTES, self._bytes["medium"])):
            yield room

    def slots_for_followers(self, wanted: int) -> int:
        if self._held is not None:  # Once half full, work goes through the queue, where the store shares it fairly.
            return wanted if self.free - wanted >= self.slots / 2 and self._bytes["medium"] >= self._budget / 2 else 0
        return 0 if self.backlog and self.free < wanted + PLENTY_OF_SLOTS else min(wanted, self.free)

    @contextmanager
    def reserve_for_followers(self, slots: int) -> Iterator[Room]:
        """Reserves room for a finish's followers, until the store answers. Large work always goes through the queue."""
        medium = 0 if self.held_back else self._bytes["medium"] // FOLLOWER_BYTES_DIVISOR
        scarce = self.free < slots + PLENTY_OF_SLOTS
        with self._reserve(slots, medium):
            yield {"slots": slots, "budget": self._budget, "bytes": {"medium": medium}, "scarce": scarce}

    @contextmanager
    def _reserve(self, slots: int, medium_bytes: int) -> Iterator[None]:
        self.free -= slots
        self._bytes["medium"] -= medium_bytes
        try:
            yield
        finally:
            self.free += slots
            self._bytes["medium"] += medium_bytes
            self._freed.set()
