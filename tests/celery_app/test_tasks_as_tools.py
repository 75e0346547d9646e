import json
from contextlib import nullcontext

import pytest

from offpath.stack.redis_server import server_command
from tests.chaos.checker import held_slots
from tests.faults.support import outcomes, send_calls
from tests.harness import wait_until
from tests.harness.ports import unused_port
from tests.processes.support import batch_results, run_call, send_batch

from .servers import needs_rabbitmq, rabbitmq
from .support import beside_their_app, kombu_url, start_their_worker


@pytest.fixture(scope="module")
def shared_stack(tmp_path_factory):
    with beside_their_app(tmp_path_factory.mktemp("cluster"), thread_slots=1) as cluster:
        cluster.their_worker = start_their_worker(cluster, concurrency=3)
        yield cluster


@pytest.fixture
def stack(shared_stack):
    yield shared_stack
    shared_stack.check()
    wait_until(lambda: not (held_slots(shared_stack.store) or shared_stack.store.keys("offpath:watches:*")))


def started(cluster, tool, gate):
    turn = send_calls(cluster, (tool, {"gate": gate}))
    wait_until(lambda: cluster.ledger(gate), "the task to start")
    return turn


@pytest.mark.parametrize("broker", ["redis", pytest.param("rabbitmq", marks=needs_rabbitmq)])
def test_a_task_takes_its_own_route_outlives_offpath_and_is_revoked(broker, tmp_path):
    with (
        rabbitmq(tmp_path) if broker == "rabbitmq" else nullcontext() as url,
        beside_their_app(tmp_path, url) as stack,
    ):
        api, theirs = stack.api, start_their_worker(stack, concurrency=1)
        call = run_call(stack, "quote", {"day": "2030-05-01", "euros": "1.10", "label": "s3cret"}, vars={"user": 7})
        assert call["result"] == {
            "id": call["id"],
            "route": "pricing",
            "year": 2030,
            "total": "2.20",
            "vars": {"user": 7},
        }
        assert "s3cret" not in stack.logs

        running = started(stack, "wait", "running")
        cancelled = api.calls_reach(send_calls(stack, ("wait", {"gate": "cancelled"})), "running")
        timed_out = run_call(stack, "wait_briefly", {"gate": "timed-out"})
        api.post(f"/v1/turns/{cancelled['id']}/cancel")
        for call in (timed_out, *cancelled["calls"]):
            wait_until(lambda call=call: f"revoked: {call['id']}" in theirs.log, "a revoke")
        assert (timed_out["status"], timed_out["error"]["code"]) == ("interrupted", "timeout")

        stack.workers[0].kill()
        stack.open_gate("running")
        stack.add_worker(wait=False)

        assert [(call["result"], call["attempts"]) for call in api.ended(running)["calls"]] == [("running", 1)]
        stack.open_gate("last")
        assert run_call(stack, "wait", {"gate": "last"})["status"] == "succeeded"
        assert [stack.ledger(gate) for gate in ("running", "cancelled", "timed-out")] == [["start"], [], []]


def test_the_declaration_comes_from_the_function(stack):
    tools = {tool["name"]: tool for tool in stack.api.read("/v1/tools")["items"]}

    assert tools["quote"]["description"] == "Price a delivery."
    assert list(tools["quote"]["parameters"]["properties"]) == ["day", "euros", "label"]
    assert tools["quote"]["parameters"]["properties"]["day"]["description"] == "When it is wanted."
    assert list(tools["flaky"]["parameters"]["properties"]) == ["name", "failures"]


def test_the_tasks_own_retries_apply_and_its_failure_comes_back(stack, name):
    call = run_call(stack, "flaky", {"name": name, "failures": 2})
    assert (call["result"], call["attempts"], stack.ledger(name)) == (2, 1, [call["id"]] * 3)

    turn = stack.api.ended(send_calls(stack, ("flaky", {"name": name, "failures": 3}), ("die", {})))

    assert outcomes(turn) == [("failed", 1), ("interrupted", 1)]
    assert turn["calls"][0]["error"] == {"code": "tool_exception", "message": "ConnectionError: s3cret"}
    assert "s3cret" not in turn["answer"] + stack.workers[0].log


def test_arguments_arrive_as_if_the_app_had_sent_them(stack):
    call = run_call(stack, "update_card", {"card": {"cardHolder": "Ada", "pin": "1234"}})

    assert call["result"] == ["Ada", "1234", ["holder", "pin"], "SLOW"]


def test_a_tasks_own_shorter_expiry_stands(stack):
    assert "TaskRevokedError" in str(run_call(stack, "perishable")["error"])


def test_a_result_that_cannot_be_read_ends_its_call_at_once(stack):
    call = run_call(stack, "fail_by_hand")

    assert (call["status"], call["error"]["code"]) == ("interrupted", "tool_unanswered")


def test_results_come_back_while_a_revoke_cannot_reach_the_broker(tmp_path):
    (apart := tmp_path / "broker").mkdir()
    with beside_their_app(tmp_path, kombu_url(apart, 0)) as stack:
        broker = stack.spawn("broker", server_command(apart)[0])
        start_their_worker(stack)
        kept, cancelled = started(stack, "wait", "kept"), started(stack, "wait", "cancelled")
        broker.kill()
        stack.api.post(f"/v1/turns/{cancelled['id']}/cancel")
        wait_until(lambda: "Revoking wait raised" in stack.logs)

        stack.open_gate("kept")

        assert outcomes(stack.api.ended(kept)) == [("succeeded", 1)]
        stack.open_gate("cancelled")


def test_waiting_holds_no_slot_but_counts_against_the_tools_concurrency(stack, name):
    turn = send_calls(stack, ("wait_alone", {"gate": f"{name}a"}), ("wait_alone", {"gate": f"{name}b"}))
    wait_until(lambda: stack.ledger(f"{name}a"))

    assert run_call(stack, "in_thread", {"how": "return"})["status"] == "succeeded", "the only thread slot is free"
    stack.api.calls_reach(turn, "running", "queued")
    stack.open_gate(f"{name}a")
    stack.api.calls_reach(turn, "succeeded", "running")
    stack.open_gate(f"{name}b")
    assert outcomes(stack.api.ended(turn)) == [("succeeded", 1)] * 2


def test_approval_grounding_and_batches_work_as_for_any_tool(stack, name):
    stack.open_gate(name)
    turn = send_calls(stack, ("wait_if_approved", {"gate": name}), ("ship", {"order": 99887766}))
    turn = stack.api.calls_reach(turn, "needs_approval", "rejected")
    assert (stack.ledger(name), turn["calls"][1]["error"]["code"]) == ([], "ungrounded")
    stack.api.post(f"/v1/calls/{turn['calls'][0]['id']}/approve")
    assert json.loads(stack.api.ended(turn)["answer"])[0] == {"output": name}

    rows = batch_results(
        stack, send_batch(stack, "quote", [{"day": f"{2000 + n}-01-01", "euros": 1} for n in range(100)])
    )
    assert [row["result"]["year"] for row in rows] == list(range(2000, 2100))


def test_a_batch_of_tasks_is_held_by_its_concurrency_and_not_by_threads(stack, name):
    path = f"/v1/batches/{send_batch(stack, 'wait', [{'gate': name}] * 40)['id']}"
    try:
        batch = wait_until(lambda: (batch := stack.api.read(path))["counts"]["running"] >= 32 and batch)
        assert (batch["counts"]["running"], batch["limited_by"]) == (32, "concurrency")
    finally:
        stack.open_gate(name)
    assert {row["result"] for row in batch_results(stack, batch)} == {name}


def test_a_task_whose_conversation_is_deleted_gives_its_slot_back_when_it_ends(stack, name):
    turn = started(stack, "wait_alone", name)

    assert stack.api.delete(f"/v1/conversations/{turn['conversation_id']}").status_code == 204

    stack.open_gate(name)
    assert run_call(stack, "wait_alone", {"gate": name})["status"] == "succeeded"


@pytest.mark.parametrize("tool", ["delay_from_loop", "delay_from_thread"])
def test_a_shared_task_sent_by_a_tool_reaches_the_users_own_workers(stack, name, tool):
    assert run_call(stack, tool, {"name": name})["result"] == "theirs"
    assert wait_until(lambda: stack.ledger(name)) == ["recorded"]


def test_a_broker_that_is_down_fails_the_call_as_not_run(tmp_path):
    with beside_their_app(tmp_path, f"redis://127.0.0.1:{unused_port()}") as stack:
        call = run_call(stack, "wait", {"gate": "never"})

        assert (call["status"], call["attempts"]) == ("failed", 4)
        assert "did not run" in call["error"]["message"]
        assert not stack.store.keys("offpath:watches:*")
