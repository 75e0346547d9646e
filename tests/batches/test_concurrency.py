"""How many of a batch's calls are in flight, and what the batch says holds it back."""

import asyncio

import pytest

from offpath.store.batches import Row

from .bench import QUEUE, rows

TO_APPROVE = Row("plain", b"{}", b"[]", needs_approval=True)
MB = 1024 * 1024


@pytest.mark.parametrize(
    ("tool", "given", "shown", "started"),
    [
        ("plain", None, 32, 32),
        ("wide", None, 100, 100),
        ("limited", None, 2, 2),
        ("plain", 150, 150, 150),
        ("wide", 5, 5, 5),
        ("limited", 150, 150, 2),
    ],
)
def test_a_batch_is_as_wide_as_asked_or_as_its_tool_or_32(drive, tool, given, shown, started):
    async def scenario(bench):
        batch_id = await bench.start(rows(400, tool), concurrency=given)
        claims = await bench.claim_all()
        assert (len(claims), (await bench.read(batch_id))["concurrency"]) == (started, shown)
        await bench.finish(claims[0])
        assert len(await bench.claim_all()) == 1

    drive(scenario)


def test_one_tools_limit_neither_raises_nor_lowers_the_batchs_concurrency_for_another(drive):
    async def scenario(bench):
        for other, plain in (("wide", 31), ("limited", 31)):
            batch_id = await bench.start(rows(1, other) + rows(200))
            assert [claim["name"] for claim in await bench.claim_all()].count("plain") == plain
            await bench.batches.control("a", batch_id, "delete")

    drive(scenario)


@pytest.mark.parametrize(
    ("status", "delay", "further"), [("deferred", 60_000, 3), ("retry", 60_000, 3), ("retry", 1900, 0)]
)
def test_only_a_long_wait_gives_up_a_place(drive, status, delay, further):
    async def scenario(bench):
        await bench.start(rows(10), concurrency=3)
        claims = await bench.claim_all()
        assert len(claims) == 3
        await asyncio.gather(*(bench.finish(claim, status, delay) for claim in claims))
        assert sum(claim["attempt"] == 1 for claim in await bench.claim_all()) == further

    drive(scenario)


def test_a_call_that_a_worker_gives_back_leaves_its_place_to_another(drive):
    async def scenario(bench):
        await bench.start(rows(10), concurrency=1)
        await bench.finish(*await bench.claim_all(), "declined")
        [other] = await bench.claim(10)
        assert other["declined"] == 0
        bench.raw.zadd("offpath:timers", dict.fromkeys(bench.raw.zrange("offpath:timers", 0, -1), 0))
        assert await bench.claim_all() == []

    drive(scenario)


def test_retries_that_come_due_together_wait_for_slots_and_go_before_new_rows(drive):
    async def scenario(bench):
        batch_id = await bench.start(rows(100), concurrency=3)
        for _ in range(4):
            for claim in await bench.claim_all():
                await bench.finish(claim, "retry", 60_000)
        running = await bench.claim_all()
        for key in ("offpath:timers", f"offpath:batch:waiting:{batch_id}"):
            bench.raw.zadd(key, dict.fromkeys(bench.raw.zrange(key, 0, -1), 0))
        assert await bench.claim_all() == []
        await asyncio.gather(*map(bench.finish, running))
        assert [claim["attempt"] for claim in await bench.claim_all()] == [2, 2, 2]

    drive(scenario)


def test_rows_approved_in_bulk_keep_to_the_concurrency_through_a_pause(drive):
    async def scenario(bench):
        batch_id = await bench.start([TO_APPROVE] * 320)
        assert await bench.claim_all() == []
        await bench.approve_all(batch_id)
        for _ in range(10):
            claims = await bench.claim_all()
            assert len(claims) == 32
            await asyncio.gather(*map(bench.finish, claims))
            if not (await bench.read(batch_id))["ended_at"]:
                for action in ("pause", "resume"):
                    await bench.batches.control("a", batch_id, action)
        assert (await bench.read(batch_id))["counts"]["succeeded"] == 320

    drive(scenario)


def test_resuming_a_running_batch_changes_its_concurrency(drive):
    async def scenario(bench):
        batch_id = await bench.start(rows(200))
        claims = await bench.claim_all()
        await bench.batches.control("a", batch_id, "resume", concurrency=50)
        claims += await bench.claim_all()
        assert len(claims) == 50
        await bench.batches.control("a", batch_id, "resume", concurrency=4)
        await asyncio.gather(*map(bench.finish, claims))
        assert len(await bench.claim_all()) == 4

    drive(scenario)


@pytest.mark.parametrize(
    ("tool", "count", "given", "slots", "limit"),
    [
        ("plain", 500, None, 10_000, "concurrency"),
        ("plain", 500, None, 33, "concurrency"),
        ("wide", 500, 50, 10_000, "concurrency"),
        ("plain", 500, None, 32, "workers"),
        ("plain", 500, None, 4, "workers"),
        ("plain", 500, 100, 32, "workers"),
        ("limited", 500, None, 10_000, "tool_limit"),
        ("wide", 500, None, 10_000, "tool_limit"),
        ("wide", 500, 200, 10_000, "tool_limit"),
        ("plain", 32, None, 10_000, None),
    ],
)
def test_a_batch_names_what_holds_it_back(drive, tool, count, given, slots, limit):
    async def scenario(bench):
        batch_id = await bench.start(rows(count, tool), concurrency=given)
        await bench.store.work.heartbeat("w", {QUEUE: slots})
        free = slots
        while free and (claims := await bench.claim(free)):
            free -= len(claims)
            await bench.sweep()
        assert (await bench.read(batch_id))["limited_by"] == limit

    drive(scenario)


@pytest.mark.parametrize(
    ("size", "batches", "small_first"), [(200_000, 1, 0), (4 * MB - 1000, 1, 300), (4 * MB - 1000, 30, 0)]
)
def test_large_results_stop_short_of_filling_redis_at_any_concurrency(drive, size, batches, small_first):
    async def scenario(bench):
        bench.raw.config_set("maxmemory", 60 * MB)
        ids, done = [await bench.start(rows(1000), concurrency=1000) for _ in range(batches)], 0
        while any([(await bench.read(each))["status"] == "running" for each in ids]):
            for claim in await bench.claim_all():
                done += 1
                await bench.finish(claim, result=b"1" * (size if done > small_first else 1))
                assert bench.raw.info("memory")["used_memory"] < 70 * MB
        assert (await bench.read(ids[0]))["pause_reason"] == "store_full"
        assert (done - small_first) * size > 20 * MB

    drive(scenario)


def test_rows_approved_in_bulk_stop_short_of_filling_redis_too(drive):
    async def scenario(bench):
        bench.raw.config_set("maxmemory", 30 * MB)
        batch_id = await bench.start([TO_APPROVE] * 60)
        await bench.claim_all()
        await bench.approve_all(batch_id)

        async def run_until_it_stops():
            while (batch := await bench.read(batch_id))["status"] == "running":
                for claim in await bench.claim_all():
                    await bench.finish(claim, result=b"1" * MB)
            return batch

        assert (await run_until_it_stops())["pause_reason"] == "store_full"
        assert bench.raw.info("memory")["used_memory"] < 35 * MB
        bench.raw.config_set("maxmemory", 0)
        await asyncio.sleep(0.11)  # The store trusts its last reading for 100 ms.
        await bench.batches.control("a", batch_id, "resume")
        assert (await run_until_it_stops())["counts"]["succeeded"] == 60

    drive(scenario)


def test_batches_share_the_room_for_results(drive):
    async def scenario(bench):
        bench.raw.config_set("maxmemory", 60 * MB)
        first = await bench.start(rows(1000))
        claims = await bench.claim_all()
        await bench.store.work.heartbeat("w", {QUEUE: 10_000})
        assert (await bench.read(first))["limited_by"] == "store_memory"
        second = await bench.start(rows(1000), "b")
        await asyncio.gather(*map(bench.finish, claims))
        bench.raw.zadd("offpath:timers", dict.fromkeys(bench.raw.zrange("offpath:timers", 0, -1), 0))
        assert [claim["batch"] for claim in await bench.claim_all()].count(second) >= len(claims) // 3

    drive(scenario)


def test_a_batch_at_its_concurrency_keeps_a_timer_for_an_older_release_to_go_on_from(drive):
    async def scenario(bench):
        await bench.start(rows(100))
        await bench.claim_all()
        for _ in range(2):
            assert bench.raw.zrange("offpath:timers", 0, -1) == ["line line:a:plain"]
            bench.raw.zadd("offpath:timers", {"line line:a:plain": 0})
            await bench.sweep()

    drive(scenario)
