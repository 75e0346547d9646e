from offpath.testing import Say
from tests.harness import wait_until

from .support import outcomes, start_calls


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
        for path, body in new_work.items():
            refusal = api.post(path, json=body)
            assert (refusal.status_code, refusal.json()["code"]) == (503, "store_full"), path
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
