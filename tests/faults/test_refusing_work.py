from offpath.testing import Say
from tests.batches.steps import batch_when, path, start
from tests.harness import wait_until
from tests.monitoring.test_metrics import samples
from tests.stack.support import READY, Up

from .support import outcomes, start_calls, wait_for_readiness


def test_a_full_backlog_refuses_new_turns_until_accepted_ones_finish(stack, name):
    api = stack.api
    turns = [start_calls(stack, ("hold", {"gate": name}), headers={"Idempotency-Key": f"{name}{n}"}) for n in range(20)]

    refusal = api.post("/v1/turns", json={"message": "One too many."})
    repeat = api.post("/v1/turns", json={"message": turns[0]["message"]}, headers={"Idempotency-Key": f"{name}0"})
    stack.open_gate(name)

    assert (refusal.status_code, refusal.json()["code"], refusal.headers["Retry-After"]) == (429, "backlog_full", "5")
    assert repeat.json()["id"] == turns[0]["id"]
    assert {api.ended(turn)["status"] for turn in turns} == {"completed"}
    assert api.run_turn(stack.script(Say("Room again."))[0])["answer"] == "Room again."


def test_at_its_memory_limit_redis_takes_no_new_work_while_accepted_work_finishes(stack, receiver, name):
    api, store = stack.api, stack.store
    turn = start_calls(stack, ("hold", {"gate": name}), webhook_url=receiver.url)
    new_work = {
        "/v1/turns": {"message": "More."},
        "/v1/batches": {"calls": [{"tool": "echo", "arguments": {}}]},
        f"/v1/conversations/{name}/messages": {"messages": [{"role": "user", "content": "More."}]},
    }

    def is_refused():
        return api.post(
            f"/v1/conversations/{name}/messages", json=new_work[f"/v1/conversations/{name}/messages"]
        ).is_error

    try:
        store.config_set("maxmemory", int(store.info("memory")["used_memory"] * 1.05))  # Near it,
        wait_until(is_refused)
        store.config_set("maxmemory", 1)  # and then past it, where reconnecting has ended Celery workers.
        stack.proxy.drop_connections()
        for route, body in new_work.items():
            refusal = api.post(route, json=body)
            assert (refusal.status_code, refusal.json()["code"]) == (503, "store_full"), route
            assert refusal.headers["Retry-After"] == "30"

        stack.open_gate(name)
        assert outcomes(receiver.wait_for("turn.completed").json["data"]) == [("succeeded", 1)]
        assert api.delete(f"/v1/conversations/{turn['conversation_id']}").status_code == 204
        wait_until(lambda: "errorstat_OOM" in store.info("errorstats"), "Celery to be refused a write")
    finally:
        store.config_set("maxmemory", 0)

    wait_until(lambda: not is_refused())
    assert api.run_turn(stack.script(Say("Room again."))[0])["answer"] == "Room again."
    assert stack.workers[0].alive


def test_a_full_redis_shows_in_the_probe_the_metrics_and_once_in_the_log(stack):
    api, log = stack.api, stack.apis[0]
    wait_for_readiness(api, 200)
    before = len(log.log)
    assert samples(api)["offpath_store_full",] == 0
    try:
        stack.store.config_set("maxmemory", 1000)
        wait_until(lambda: wait_for_readiness(api, 503)["code"] == "store_full")  # A worker may still be reconnecting.
        assert {api.post("/v1/turns", json={"message": "More."}).status_code for _ in range(5)} == {503}
        found = samples(api)
        assert (found["offpath_store_full",], found["offpath_store_max_bytes",]) == (1, 1000)
        assert found["offpath_store_used_bytes",] > 1000
    finally:
        stack.store.config_set("maxmemory", 0)
    assert wait_for_readiness(api, 200)["store_memory"] == "ok"
    assert [log.log[before:].count(line) for line in ("Redis is full", "Redis has room again")] == [1, 1]


def test_a_new_release_starts_on_a_full_redis_and_can_make_room(start_cluster, tmp_path):
    cluster = start_cluster(redis_options=("--appendfsync", "no"))
    batch = start(cluster.api, "make_text", [{"size": 1_000_000}] * 30)
    batch_when(cluster.api, batch, lambda batch: batch["ended_at"])
    for process in (*cluster.workers, *cluster.apis):
        process.kill()
    cluster.store.function_flush()  # As for a release whose library Redis has yet to load.
    cluster.store.config_set("maxmemory", 20_000_000)

    with Up(tmp_path, "--no-flower", env=cluster.env) as up:
        up.wait_for(READY)
        assert wait_for_readiness(up.api, 503)["code"] == "store_full"
        worker = up.child("worker")
        wait_until(lambda: up.log.count("Redis is full") == 2, "the API and the worker to say so")
        assert "remote control failed" not in up.log
        assert up.api.delete(path(batch)).status_code == 204
        wait_for_readiness(up.api, 200)
        assert up.api.run_turn(cluster.script(Say("Room again."))[0])["answer"] == "Room again."
        assert up.child("worker") == worker
