import asyncio
import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from offpath.store import Store
from offpath.testing import Say
from tests.chaos.checker import held_slots
from tests.chaos.faults import OUTAGE
from tests.chaos.proxy import Proxy
from tests.harness import wait_until
from tests.processes.support import batch_results, send_batch

from .support import outcomes, send_calls, start_calls, wait_for_readiness, wait_for_redis


def assert_refused_for_now(response):
    assert (response.status_code, response.json()["code"]) == (503, "store_unavailable")
    assert response.headers["Retry-After"] == "1"


def test_an_outage_longer_than_a_heartbeat_gives_503_and_interrupts_no_call(stack, name):
    api, worker = stack.api, stack.workers[0]
    turn = start_calls(stack, ("hold", {"gate": f"{name}-during"}), ("hold_thread", {"gate": f"{name}-after"}))
    stream = api.events(turn)
    first = next(stream)
    request = {"json": {"message": stack.script(Say("Once."))[0]}, "headers": {"Idempotency-Key": name}}
    back = time.monotonic() + OUTAGE

    stack.redis.signal(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(20) as clients:
            for response in clients.map(lambda _: api.post("/v1/turns", **request), range(20)):
                assert_refused_for_now(response)
        stack.redis.kill()
        stack.open_gate(f"{name}-during")
        assert_refused_for_now(api.post("/v1/turns", **request))
        assert_refused_for_now(api.get("/readyz"))
        assert api.get("/healthz").status_code == 200
        time.sleep(max(0, back - time.monotonic()))
    finally:
        stack.redis.kill()
        worker.signal(signal.SIGSTOP)  # So that a sweep is sure to come before its heartbeat.
        stack.redis.start()
        wait_for_redis(stack)
        asyncio.run(sweep_once(stack.redis_url))
        worker.signal(signal.SIGCONT)

    api.calls_reach(turn, "succeeded", "running")
    assert api.ended(api.post("/v1/turns", **request).json())["answer"] == "Once."
    stack.open_gate(f"{name}-after")
    events = [first, *stream]
    assert [event.id for event in events] == list(range(1, len(events) + 1))
    assert outcomes(events[-1].data["turn"]) == [("succeeded", 1), ("succeeded", 1)]
    wait_for_readiness(api, 200)


async def sweep_once(url):
    store = Store(url)
    await store.work.sweep([], {})
    await store.close()


def test_connections_that_fall_silent_are_replaced_and_nothing_runs_twice(stack, name):
    turn = start_calls(stack, ("hold", {"gate": name}))

    stack.proxy.go_deaf()
    stack.open_gate(name)

    wait_for_readiness(stack.api, 200)
    assert outcomes(stack.api.ended(turn)) == [("succeeded", 1)]
    assert stack.ledger(name) == ["start", "end"]


def test_a_worker_keeps_probing_at_short_intervals_however_long_redis_is_silent(stack, monkeypatch):
    monkeypatch.setattr("offpath.store.channel._TIMEOUT", 0.02)
    monkeypatch.setattr("offpath.store.channel.RECONNECT_PAUSE", 0)

    async def ask_through(proxy):
        store = Store(proxy.url)
        store.channel.patient = True
        answer = store.channel.ask("live_workers", {})
        # With a timeout that doubled each time, these would take minutes.
        await asyncio.to_thread(wait_until, lambda: proxy.connections >= 20, "twenty tries")
        monkeypatch.undo()
        proxy.cut_off(False)
        workers = await answer
        await store.close()
        return workers

    with Proxy(stack.redis_url.removeprefix("unix://")) as proxy:
        proxy.cut_off(True)
        assert len(asyncio.run(ask_through(proxy))) == 1


def test_a_call_cancelled_while_its_claims_reply_is_lost_gives_back_its_slot(stack, name):
    api = stack.api
    stack.proxy.lose_replies(lambda request: b"finish_and_claim" in request and b"chat.default.async" in request)
    try:
        turn = start_calls(stack, ("hold_two_at_once", {"gate": name}))
        assert api.post(f"/v1/turns/{turn['id']}/cancel").json()["status"] == "cancelled"
    finally:
        stack.proxy.lose_replies(None)

    wait_until(lambda: not held_slots(stack.store), "the slot to be free")
    assert stack.ledger(name) == []


def test_rows_that_are_claimed_by_a_finish_whose_reply_is_lost_each_run_once(stack, name):
    stack.open_gate(name)
    finishes, lost_before = itertools.count(), stack.proxy.lost_replies
    stack.proxy.lose_replies(lambda request: b"finish_and_claim" in request and next(finishes) % 4 == 0)
    try:
        rows = batch_results(stack, send_batch(stack, "hold", [{"gate": name}] * 400))
    finally:
        stack.proxy.lose_replies(None)

    assert stack.proxy.lost_replies > lost_before
    assert [(row["status"], row["attempts"]) for row in rows] == [("succeeded", 1)] * 400
    assert stack.ledger(name).count("start") == 400


def test_limits_and_the_secret_come_back_when_redis_has_lost_its_data(stack, name):
    secret = stack.store.hget("offpath:meta", "secret")

    stack.store.flushall()
    stack.store.function_flush()

    wait_until(lambda: stack.store.hget("offpath:meta", "secret") == secret, "the secret")
    turn = send_calls(stack, *[("hold_two_at_once", {"gate": name})] * 3)
    stack.api.calls_reach(turn, "running", "running", "queued")
    stack.open_gate(name)
    assert stack.api.ended(turn)["status"] == "completed"
    assert "Redis has lost Offpath's data" in stack.workers[0].log


def test_one_cancelled_waiter_does_not_hang_those_that_share_its_round_trip(stack):
    async def ask_three():
        store = Store(stack.redis_url)
        answers = [store.channel.ask("live_workers", {}) for _ in range(3)]
        answers[1].cancel()
        answered = [await answers[0], await answers[2], await store.channel.ask("live_workers", {})]
        await store.close()
        return answered

    assert [len(workers) for workers in asyncio.run(ask_three())] == [1, 1, 1]
