"""The store's side of batches."""

import asyncio
import random
from collections import Counter

import pytest

from offpath.ids import new_id
from offpath.store import Refused
from offpath.store.batches import Row
from offpath.store.calls import Calls

from .bench import DECISION, ENDINGS, ERROR, QUEUE, STATUSES, rows

GIVEN_BACK = {
    "declined": {"status": "declined", "queue": QUEUE},
    "needs_approval": {"status": "needs_approval", "arguments": b"{}", "approver": "operator", "delay": 60_000},
}


@pytest.mark.parametrize("seed", range(24))
def test_whatever_happens_each_row_has_one_call_and_the_counts_agree(drive, seed):
    chance = random.Random(seed)

    async def control(bench, batch_id):
        action = chance.choices(["pause", "resume", "retry", "cancel"], [4, 10, 6, 0.5])[0]
        try:
            await bench.batches.control("a", batch_id, action, ["failed", "interrupted"][: chance.randint(1, 2)])
        except Refused as refusal:
            assert refusal.code == "wrong_batch_status"

    async def settle(bench, call):
        address = {"id": call["id"], "tenant": "a", "link_to": None}
        if call["status"] == "needs_result":
            await bench.store.turns.give_result(address, "x", {"status": "succeeded", "result": b"1"}, False)
        elif chance.random() < 0.7:
            await bench.store.turns.approve(address, DECISION, None)
        else:
            await bench.store.turns.deny(address, DECISION, ERROR)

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
        sizes, concurrencies, running, seen = {}, {}, [], {}
        for _ in range(3):
            table = [
                Row(chance.choice(["plain", "limited"]), b"{}", b"[]", chance.random() < 0.1, ERROR if bad else None)
                for bad in (chance.random() < 0.1 for _ in range(chance.randint(1, 25)))
            ]
            concurrency = chance.choice([1, 3, 32])
            batch_id = await bench.start(
                table, max_failures=chance.choice([None, 2]), twice=True, concurrency=concurrency
            )
            sizes[batch_id], concurrencies[batch_id] = len(table), concurrency
        for _ in range(120):
            batch_id, roll = chance.choice(list(sizes)), chance.random()
            if roll < 0.25:
                paused = {each for each in sizes if (await bench.read(each))["status"] != "running"}
                claims = await bench.claim(chance.randint(1, 8))
                assert not paused & {claim["batch"] for claim in claims}
                running += claims
            elif roll < 0.7 and running:
                claim = running.pop(chance.randrange(len(running)))
                # An approved call is not asked about again, and a second refusal would be delayed.
                given_back = [] if claim.get("approved_by") or claim["declined"] else GIVEN_BACK
                status = chance.choice(["succeeded", "succeeded", "failed", "retry", "deferred", "died", *given_back])
                watch = chance.random() < 0.2 and await Calls(bench.store.channel).watch_task("w", claim["ticket"])
                for _ in range(chance.randint(1, 2)):
                    if watch:
                        outcome = GIVEN_BACK.get(status, {"status": "succeeded", "result": b"1"})
                        await Calls(bench.store.channel).end_task(claim["name"], watch, outcome)
                    elif status in GIVEN_BACK:
                        await bench.store.work.finish("w", claim["ticket"], GIVEN_BACK[status], {}, 0)
                    elif status == "died":
                        await bench.store.work.abandon("w", claim["ticket"], "stopped")
                    else:
                        await bench.finish(claim, status, 60_000 if status == "deferred" else 0)
            elif roll > 0.8:
                await control(bench, batch_id)
            calls = await check(bench, batch_id, sizes[batch_id], seen)
            assert sum(call["status"] == "running" for call in calls) <= concurrencies[batch_id]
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


def test_many_readers_of_large_results_do_not_share_one_huge_reply(drive):
    async def scenario(bench):
        batch_id = await bench.start(rows(1))
        await bench.finish(*await bench.claim(1), result=b'"%b"' % (b"x" * 3_000_000))
        bench.raw.config_resetstat()
        await asyncio.gather(*(bench.calls(batch_id) for _ in range(9)))
        assert bench.raw.info("commandstats")["cmdstat_fcall"]["calls"] == 3

    drive(scenario)
