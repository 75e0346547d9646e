"""The store's side of batches, on a real Redis, with the test in the workers' place."""

import asyncio
import itertools
import json
import random
from collections import Counter
from typing import get_args

import pytest
import redis

from offpath.api.records import CallStatus
from offpath.ids import new_id
from offpath.stack.redis_server import server_command
from offpath.store import Refused, Store
from offpath.store.batches import Batches, Row
from tests.harness.process import Process

QUEUE = "batch.default.async"
ERROR = b'{"code":"tool_error","message":"no"}'
ENDINGS = {"succeeded", "failed", "rejected", "cancelled", "interrupted"}
STATUSES = get_args(CallStatus)
RULES = {"tool.limited": {"concurrency": 2, "starts": None, "period": None, "shared": False}}
LASTING = {"offpath:meta", "offpath:metrics", "offpath:rules", "offpath:workers", "offpath:wake"}


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redis")
    argv, url = server_command(folder)
    server = Process([*argv, "--appendonly", "no"], None, folder / "log")
    yield url
    server.kill()


@pytest.fixture
def drive(redis_url):
    """Runs a coroutine function on a Bench over an empty store."""

    async def run(scenario):
        store = await Store.open(redis_url, RULES)
        try:
            with redis.Redis.from_url(redis_url, decode_responses=True) as raw:
                try:
                    await scenario(Bench(store, raw))
                    assert not raw.hget("offpath:metrics", "store_faults")
                finally:
                    raw.config_set("maxmemory", 0)
                    raw.flushall()
        finally:
            await store.close()

    return lambda scenario: asyncio.run(run(scenario))


class Bench:
    def __init__(self, store, raw):
        self.store, self.raw, self.batches = store, raw, Batches(store.channel)
        self._tokens = itertools.count(1)

    async def start(self, rows, tenant="a", max_failures=None, twice=False):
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
            await self.batches.accept(batch, plans)
        return batch_id

    async def claim(self, most):
        messages = self.raw.rpop(f"offpath:queue:{QUEUE}", most) or []
        ids = [json.loads(message)["headers"]["id"] for message in messages]
        return await self.store.work.claim("w", next(self._tokens), QUEUE, ids, 0)

    async def finish(self, claim, status="succeeded", delay=0):
        told = {"result": b"1"} if status == "succeeded" else {"error": ERROR, "delay": delay}
        await self.store.work.finish("w", claim["ticket"], {"status": status, **told}, {}, 0)

    async def work(self, slots):
        """Fill the slots once, and succeed. Returns the batch of each call."""
        await self.sweep()
        claims = await self.claim(slots)
        await asyncio.gather(*map(self.finish, claims))
        return [claim["batch"] for claim in claims]

    async def sweep(self, retention=3600):
        return await self.store.work.sweep([], {"batch": retention})

    async def read(self, batch_id, tenant="a"):
        return json.loads(await self.batches.read(tenant, batch_id))

    async def calls(self, batch_id, statuses=STATUSES):
        return [json.loads(row.json) async for page in self.batches.calls("a", batch_id, statuses) for row in page]

    def leftovers(self):
        """Keys that never expire, but for the queue, whose stale messages a worker would pop."""
        keys = set(self.raw.keys()) - LASTING - {f"offpath:queue:{QUEUE}"}
        return {key for key in keys if self.raw.ttl(key) == -1}


def rows(count, tool="plain"):
    return [Row(tool, b"{}", b"[]")] * count


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_each_row_has_one_call_and_the_counts_agree(drive, seed):
    chance = random.Random(seed)

    async def control(bench, batch_id):
        action = chance.choices(["pause", "resume", "retry", "cancel"], [4, 10, 6, 0.5])[0]
        try:
            await bench.batches.control("a", batch_id, action, ["failed", "interrupted"][: chance.randint(1, 2)])
        except Refused as refusal:
            assert refusal.code == "wrong_batch_status"

    async def settle(bench, call):
        address = {"id": call["id"], "tenant": "a", "turn": None}
        if call["status"] == "needs_result":
            await bench.store.turns.give_result(address, "x", {"status": "succeeded", "result": b"1"}, False)
        elif chance.random() < 0.7:
            await bench.store.turns.approve(address, "x", None)
        else:
            await bench.store.turns.deny(address, "x", ERROR)

    async def check(bench, batch_id, size, seen):
        batch, calls = await bench.read(batch_id), await bench.calls(batch_id)
        assert len(calls) == size
        assert Counter(call["status"] for call in calls) == +Counter(batch["counts"])
        assert bool(batch["ended_at"]) == all(call["status"] in ENDINGS for call in calls)
        failures = sum(batch["counts"][status] for status in ("failed", "rejected", "interrupted"))
        assert sum(cause["count"] for cause in batch["causes"]) == failures
        wanted = chance.choice(STATUSES)
        assert await bench.calls(batch_id, [wanted]) == [call for call in calls if call["status"] == wanted]
        for call in calls:
            if call["status"] in ENDINGS or call["id"] in seen:
                assert seen.setdefault(call["id"], call["status"]) == call["status"]
        return calls

    async def scenario(bench):
        sizes, running, seen = {}, [], {}
        for _ in range(3):
            table = [
                Row(chance.choice(["plain", "limited"]), b"{}", b"[]", chance.random() < 0.1, ERROR if bad else None)
                for bad in (chance.random() < 0.1 for _ in range(chance.randint(1, 25)))
            ]
            sizes[await bench.start(table, max_failures=chance.choice([None, 2]), twice=True)] = len(table)
        for _ in range(120):
            batch_id, roll = chance.choice(list(sizes)), chance.random()
            if roll < 0.25:
                paused = {each for each in sizes if (await bench.read(each))["status"] != "running"}
                claims = await bench.claim(chance.randint(1, 8))
                assert not paused & {claim["batch"] for claim in claims}
                running += claims
            elif roll < 0.7 and running:
                claim = running.pop(chance.randrange(len(running)))
                status = chance.choice(["succeeded", "succeeded", "failed", "retry", "deferred", "died"])
                for _ in range(chance.randint(1, 2)):
                    if status == "died":
                        await bench.store.work.abandon("w", claim["ticket"], "stopped")
                    else:
                        await bench.finish(claim, status, 60_000 if status == "deferred" else 0)
            elif roll > 0.8:
                await control(bench, batch_id)
            calls = await check(bench, batch_id, sizes[batch_id], seen)
            if waiting := [call for call in calls if call["status"].startswith("needs") and chance.random() < 0.3]:
                await settle(bench, waiting[0])

        await asyncio.gather(*map(bench.finish, running))
        doomed, *others = sizes
        await bench.batches.control("a", doomed, "delete")
        for batch_id in others:  # Nothing is stuck: left alone, each runs to its end.
            for _ in range(1000):
                if (batch := await bench.read(batch_id))["ended_at"]:
                    break
                if batch["status"] == "paused":
                    await bench.batches.control("a", batch_id, "resume")
                for call in await bench.calls(batch_id, ["needs_approval", "needs_result"]):
                    await settle(bench, call)
                await bench.work(50)
            assert batch["ended_at"]
            await check(bench, batch_id, sizes[batch_id], seen)
        while await bench.sweep(retention=0) == 0:
            pass
        assert bench.leftovers() <= {"offpath:stale:w", "offpath:inbox:w"}

    drive(scenario)


def test_a_large_batch_has_only_a_window_of_calls_in_the_queue(drive):
    async def scenario(bench):
        await bench.start(rows(3000))
        done = 0
        while done < 3000:
            assert bench.raw.llen(f"offpath:queue:{QUEUE}") <= 64
            assert len(bench.raw.keys("offpath:call_*")) <= 64
            done += len(await bench.work(100))

    drive(scenario)


def test_a_batch_that_changes_tools_does_not_jump_the_line(drive):
    async def scenario(bench):
        await bench.start((rows(1, "limited") + rows(1)) * 200)
        small, started = await bench.start(rows(10, "limited")), []
        while started.count(small) < 10:
            started += await bench.work(1)
        assert len(started) < 50  # A row each in turn, and the other tool's rows between.

    drive(scenario)


def test_a_small_batch_does_not_wait_for_a_large_one(drive):
    async def scenario(bench):
        await bench.start(rows(5000))
        for _ in range(10):
            await bench.work(100)
        small, started = await bench.start(rows(10)), []
        while started.count(small) < 10:
            started += await bench.work(10)
        assert len(started) < 200

    drive(scenario)


@pytest.mark.parametrize("tool", ["plain", "limited"])
def test_a_tenant_gains_nothing_by_sending_many_batches(drive, tool):
    async def scenario(bench):
        for _ in range(50):
            await bench.start(rows(100, tool), "greedy")
        modest, started = await bench.start(rows(1000, tool), "modest"), []
        while len(started) < 300:
            started += await bench.work(10)
        assert started.count(modest) > 100

    drive(scenario)


def test_a_pause_keeps_a_retrys_back_off(drive):
    async def scenario(bench):
        batch_id = await bench.start(rows(1))
        await bench.finish(*await bench.claim(1), "retry", delay=60_000)
        for action in ("pause", "resume"):
            await bench.batches.control("a", batch_id, action)
        assert await bench.work(10) == []
        assert (await bench.read(batch_id))["counts"]["queued"] == 1

    drive(scenario)


def test_a_batch_pauses_before_its_results_fill_redis(drive):
    async def scenario(bench):
        batch_id = await bench.start(rows(1000))
        while bench.raw.llen(f"offpath:queue:{QUEUE}") < 2:
            await bench.sweep()
        bench.raw.config_set("maxmemory", bench.raw.info("memory")["used_memory"])
        await asyncio.sleep(0.11)  # The store trusts its last reading for 100 ms.
        assert len(await bench.claim(10)) == 1  # Starting it pauses the batch, which withdraws the other.
        assert (await bench.read(batch_id))["pause_reason"] == "store_full"
        with pytest.raises(Refused, match="store_full"):
            await bench.start(rows(1))
        bench.raw.config_set("maxmemory", 0)
        await asyncio.sleep(0.11)

    drive(scenario)


def test_rows_of_an_upload_that_was_never_finished_are_hidden_and_then_removed(drive):
    async def scenario(bench):
        batch_id = new_id("batch")
        await bench.batches.add_rows("a", batch_id, 0, [*rows(5), Row("", b"{}", b"[]", error=ERROR)], lease=0)
        with pytest.raises(Refused, match="not_found"):
            await bench.read(batch_id)
        assert bench.leftovers()
        await bench.sweep()
        assert not bench.leftovers()
        with pytest.raises(Refused, match="upload_expired"):
            await bench.batches.add_rows("a", batch_id, 6, rows(5))

    drive(scenario)


def test_a_deletion_that_was_only_begun_is_finished_by_the_sweep(drive):
    async def scenario(bench):
        batch_id = await bench.start([Row("plain", b"{}", b"[]", needs_approval=True)] * 1000)
        while (await bench.read(batch_id))["counts"]["needs_approval"] < 1000:
            await bench.sweep()
        await bench.store.channel.ask(
            "control_batch", {"tenant": "a", "id": batch_id, "action": "delete", "token": "t"}
        )
        assert bench.leftovers()
        while await bench.sweep() == 0:
            pass
        assert not bench.leftovers()

    drive(scenario)


def test_another_tenants_batch_does_not_exist(drive):
    async def scenario(bench):
        batch_id = await bench.start(rows(1), "b")
        for attempt in (bench.read(batch_id), bench.calls(batch_id), bench.batches.control("a", batch_id, "delete")):
            with pytest.raises(Refused, match="not_found"):
                await attempt

    drive(scenario)
