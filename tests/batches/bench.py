"""The store's side of batches, on a real Redis, with the test in the workers' place."""

import asyncio
import itertools
import json
from typing import get_args

from offpath.api.batches.records import Batch
from offpath.api.schemas.records import Call, CallStatus
from offpath.ids import new_id
from offpath.store.batches import Batches, Row
from tests.store.api_schemas import checked

QUEUE = "batch.default.async"
DECISION = {"fingerprint": "x", "by": "operator", "reason": None}
ERROR = b'{"code":"tool_error","message":"no"}'
ENDINGS = {"succeeded", "failed", "rejected", "cancelled", "interrupted"}
STATUSES = get_args(CallStatus)
RULES = {
    f"tool.{name}": {"concurrency": most, "starts": None, "period": None, "shared": False}
    for name, most in (("limited", 2), ("wide", 100))
}
LASTING = {"offpath:meta", "offpath:metrics", "offpath:rules", "offpath:workers", "offpath:wake"}


class Bench:
    def __init__(self, store, raw):
        self.store, self.raw, self.batches = store, raw, Batches(store.channel)
        self._tokens = itertools.count(1)

    async def start(self, rows, tenant="a", max_failures=None, twice=False, **options):
        batch_id = new_id("batch")
        for first in range(0, len(rows), 500):
            for _ in range(1 + twice):
                await self.batches.add_rows(tenant, batch_id, first, rows[first : first + 500])
        plans = [
            {"name": name, "queue": QUEUE, "timeout": 60_000, "idempotent": name == "limited", "wait": 60_000}
            for name in {row.tool for row in rows}
        ]
        batch = {"id": batch_id, "tenant": tenant, "blobs": {"context": b"{}"}, "max_failures": max_failures}
        for _ in range(1 + twice):
            await self.batches.accept(batch | options, plans)
        return batch_id

    async def claim(self, most):
        messages = self.raw.rpop(f"offpath:queue:{QUEUE}", most) or []
        ids = [json.loads(message)["headers"]["id"] for message in messages]
        return await self.store.work.claim("w", next(self._tokens), QUEUE, ids, 0)

    async def finish(self, claim, status="succeeded", delay=0, result=b"1"):
        fields = {"result": result} if status == "succeeded" else {"error": ERROR, "delay": delay}
        await self.store.work.finish("w", claim["ticket"], {"status": status, **fields}, {}, 0)

    async def work(self, slots):
        """Fill the slots once, and succeed. Returns the batch of each call."""
        await self.sweep()
        claims = await self.claim(slots)
        await asyncio.gather(*map(self.finish, claims))
        return [claim["batch"] for claim in claims]

    async def claim_all(self):
        """Everything that would start, given endless slots."""
        claims = []
        while True:
            more = await self.sweep() == 0
            if not (more or self.raw.llen(f"offpath:queue:{QUEUE}")):
                return claims
            claims += await self.claim(100)

    async def approve_all(self, batch_id):
        for call in await self.calls(batch_id, ["needs_approval"]):
            await self.store.turns.approve({"id": call["id"], "tenant": "a", "link_to": None}, DECISION, None)

    async def sweep(self, retention=3600):
        return await self.store.work.sweep([], {"batch": retention})

    async def read(self, batch_id, tenant="a"):
        return checked(Batch, await self.batches.read(tenant, batch_id))

    async def calls(self, batch_id, statuses=STATUSES):
        return [checked(Call, row.json) async for page in self.batches.calls("a", batch_id, statuses) for row in page]

    def leftovers(self):
        """Keys that never expire, but for the queue, whose stale messages a worker would pop."""
        keys = set(self.raw.keys()) - LASTING - {f"offpath:queue:{QUEUE}"}
        return {key for key in keys if self.raw.ttl(key) == -1}


def rows(count, tool="plain"):
    return [Row(tool, b"{}", b"[]")] * count
