"""A silent worker loses most work after 5 s, but keeps a call that cannot be run again for 30 s."""

import json

from .driver import QUEUES, requested

CALLS = QUEUES[2]


def start_calls(store, count, idempotent=False):
    turn = store.accept("tenant")
    [step] = store.claim("worker", "steps", 1)
    return turn, store.finish(step, requested(count, idempotent), {CALLS: {"slots": count}})


def statuses(store, turn):
    return {call["status"] for call in json.loads(store.run(store.turns.read("tenant", turn)))["calls"]}


def test_the_lease_counts_from_the_last_heartbeat_and_from_when_redis_came_back(unlimited):
    (once, _), (again, _) = start_calls(unlimited, 1), start_calls(unlimited, 1, idempotent=True)

    unlimited.sweep_after("worker", silence=6000)
    assert (statuses(unlimited, once), statuses(unlimited, again)) == ({"running"}, {"queued"})
    unlimited.sweep_after("worker", silence=25_000)
    unlimited.sweep_after("worker", silence=600_000, reachable=25_000)
    assert statuses(unlimited, once) == {"running"}

    unlimited.sweep_after("worker", silence=31_000)
    assert statuses(unlimited, once) == {"interrupted"}
    assert not unlimited.redis.exists("offpath:workers", "offpath:claims:worker")


def test_a_worker_that_comes_back_records_its_result_even_past_the_deadline(unlimited):
    turn, [call] = start_calls(unlimited, 1)
    unlimited.redis.zadd("offpath:claims:worker", {call["ticket"]: 1})
    unlimited.sweep_after("worker", silence=20_000)

    unlimited.sweep_after("worker", silence=0)
    unlimited.finish(call, {"status": "succeeded", "result": b"1"})

    assert statuses(unlimited, turn) == {"succeeded"}


def test_each_silence_is_judged_afresh(unlimited):
    start_calls(unlimited, 1)
    unlimited.sweep_after("worker", silence=7000)
    again, _ = start_calls(unlimited, 1, idempotent=True)

    unlimited.sweep_after("worker", silence=6000)

    assert statuses(unlimited, again) == {"queued"}


def test_ten_thousand_leases_are_passed_over_once_and_a_few_at_a_time(unlimited):
    turns = [start_calls(unlimited, 500)[0] for _ in range(20)]
    again, _ = start_calls(unlimited, 20, idempotent=True)

    def sweep(silence=None):
        before = unlimited.redis.info("stats")["total_commands_processed"]
        pause = unlimited.sweep_after("worker", silence)
        return pause, unlimited.redis.info("stats")["total_commands_processed"] - before

    sweeps = [sweep(silence=6000)]
    while sweeps[-1][0] == 0:
        sweeps.append(sweep())

    assert len(sweeps) < 150
    assert max(commands for _, commands in sweeps) < 400
    assert sweep()[1] < 30
    assert (statuses(unlimited, again), statuses(unlimited, turns[0])) == ({"queued"}, {"running"})
