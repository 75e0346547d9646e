import os
import signal
from collections import Counter

from tests.faults.support import outcomes
from tests.harness import wait_until

from .support import TOOLS, batch_results, faults, run_call, send_batch, started


def test_a_row_that_segfaults_spares_chat_and_the_next_such_row_loses_only_itself(stack):
    chat = started(stack, "pay", "chat")
    bad = (40, 130, 140)

    rows = batch_results(stack, send_batch(stack, "parse", [{"row": n, "crash": n in bad} for n in range(150)]))

    lost = [n for n, row in enumerate(rows) if row["status"] != "succeeded"]
    assert {rows[n]["error"]["code"] for n in lost} == {"tool_crashed"}
    assert 40 in lost and len(lost) <= 32 + 2
    assert [n for n in lost if n > 100] == [130, 140]
    assert Counter(len(stack.ledger(f"row{n}")) for n in range(150) if n not in lost) == {1: 150 - len(lost)}
    assert "Tool parse crashed its process" in stack.logs
    assert "in parse" in stack.logs, "the frames say where"
    stack.open_gate("chat")
    assert outcomes(stack.api.ended(chat)) == [("succeeded", 1)]


def test_a_crash_is_put_down_to_its_own_thread_and_idempotent_neighbours_run_again(stack):
    payment, lookup = started(stack, "pay", "payment"), started(stack, "look_up", "lookup")

    assert run_call(stack, "parse", {"row": 0, "crash": True})["status"] == "interrupted"

    stack.open_gate("lookup")
    assert outcomes(stack.api.ended(payment)) == [("interrupted", 1)]
    assert outcomes(stack.api.ended(lookup)) == [("succeeded", 2)]
    assert [faults(stack, tool, "crashed") for tool in ("parse", "pay", "look_up")] == [1, 0, 0]


def test_an_idempotent_call_that_keeps_crashing_costs_its_neighbours_one_attempt(stack):
    neighbour = started(stack, "look_up", "neighbour")

    call = run_call(stack, "exit_process")

    assert (call["status"], call["attempts"], call["error"]["code"]) == ("failed", 2, "tool_crashed")
    stack.open_gate("neighbour")
    assert outcomes(stack.api.ended(neighbour)) == [("succeeded", 2)]


def test_a_kill_from_outside_does_not_confine_a_tool_to_one_call_a_process(stack):
    turn = started(stack, "look_up", "wide", 20)

    os.kill(int(stack.ledger("wide")[0]), signal.SIGKILL)

    wait_until(lambda: len(stack.ledger("wide")) == 40)
    stack.open_gate("wide")
    assert outcomes(stack.api.ended(turn)) == [("succeeded", 2)] * 20


def test_a_hook_that_crashes_refuses_its_own_request_only(stack):
    call = run_call(stack, "where", vars={"hook_crashes": True})

    assert (call["status"], call["error"]["code"]) == ("rejected", "refused")
    assert run_call(stack, "where")["status"] == "succeeded"


def test_calls_wait_while_a_new_process_cannot_open_its_lifespan(stack):
    stack.open_gate("database-down")
    batch = send_batch(stack, "where", [{}])
    wait_until(lambda: "@lifespan pool failed" in stack.logs)

    (stack.folder / "gate-database-down").unlink()

    assert [(row["status"], row["attempts"]) for row in batch_results(stack, batch)] == [("succeeded", 1)]


def test_a_lifespan_that_fails_stops_the_workers_start(start_cluster):
    cluster = start_cluster(tools=TOOLS, workers=0)
    cluster.open_gate("database-down")

    worker = cluster.add_worker(wait=False)

    assert worker.wait() == 1
    assert "@lifespan pool failed" in worker.log
