from tests.faults.support import outcomes, send_calls
from tests.harness import wait_until

from .support import TOOLS, batch_results, faults, greets, run_call, send_batch, started, wait_until_gone


def test_a_runaway_regex_ends_at_its_timeout_with_its_process_and_other_turns_go_on(stack):
    runaway = send_calls(stack, ("runaway_regex", {"name": "regex"}))
    [stalled] = wait_until(lambda: stack.ledger("regex"))

    assert greets(stack)
    assert run_call(stack, "where")["result"] != int(stalled)

    [call] = stack.api.ended(runaway)["calls"]
    assert (call["status"], call["attempts"], call["error"]["code"]) == ("failed", 2, "timeout")
    wait_until_gone(stack.ledger("regex"))
    assert "Tool runaway_regex blocked its process" in stack.logs
    assert 'offpath_tool_faults_total{fault="stalled",tool="runaway_regex"}' in stack.api.get("/metrics").text


def test_a_long_hold_of_the_gil_interrupts_no_payment_and_starts_none_twice(stack):
    before, repeatable = started(stack, "pay", "before", 20), started(stack, "look_up", "repeatable")
    hog = started(stack, "hold_gil", "hog")

    stack.open_gate("after")
    after = stack.api.ended(send_calls(stack, *[("pay", {"gate": "after"})] * 20))
    wait_until(lambda: len(stack.ledger("repeatable")) == 2, "the idempotent call to move, 5 s into the stall")
    for gate in ("repeatable", "before", "hog"):
        stack.open_gate(gate)

    assert outcomes(after) == outcomes(stack.api.ended(before)) == [("succeeded", 1)] * 20
    assert outcomes(stack.api.ended(hog)) == [("succeeded", 1)]
    assert outcomes(stack.api.ended(repeatable)) == [("succeeded", 2)]
    wait_until_gone(stack.ledger("hog"))
    assert len(stack.ledger("before")) == len(stack.ledger("after")) == 20


def test_a_thread_that_takes_the_gil_in_another_tools_step_is_among_the_suspects(stack):
    started(stack, "mostly_on_loop", "bystander")
    started(stack, "hold_gil", "hog")

    wait_until(lambda: faults(stack, "hold_gil", "stalled"))
    assert "Tool mostly_on_loop blocked" not in stack.logs


def test_an_async_tool_that_blocks_is_named_and_moved_away_and_webhooks_do_not_notice(stack, receiver):
    neighbour, blocker = started(stack, "pay", "neighbour"), started(stack, "block_loop", "first")

    stack.api.ended(send_calls(stack, ("where", {}), webhook_url=receiver.url))
    receiver.wait_for("turn.completed")
    assert "Tool block_loop blocked its process" in stack.logs
    assert not faults(stack, "pay", "stalled")
    for gate in ("first", "second", "neighbour"):
        stack.open_gate(gate)
    assert outcomes(stack.api.ended(blocker)) == outcomes(stack.api.ended(neighbour)) == [("succeeded", 1)]

    own = run_call(stack, "block_loop", {"gate": "second"})["result"]
    assert own not in (int(stack.ledger("first")[0]), run_call(stack, "where")["result"])


def test_a_batch_that_blocks_takes_a_bounded_number_of_processes_and_runs_each_row_once(start_cluster):
    stack = start_cluster(tools=TOOLS, process_slots=2)
    batch = send_batch(stack, "block_loop", [{"gate": "rows"}] * 10)
    wait_until(lambda: len(stack.ledger("rows")) == 3)
    wait_until(lambda: faults(stack, "block_loop", "stalled") == 3)
    wait_until(lambda: stack.api.read(f"/v1/batches/{batch['id']}")["counts"]["queued"] == 7, "the rest to go back")

    assert greets(stack)
    assert run_call(stack, "where")["status"] == "succeeded"
    assert len(stack.ledger("rows")) == 3, "one in the batches' process, and two in the tool's own"
    stack.open_gate("rows")

    assert [(row["status"], row["attempts"]) for row in batch_results(stack, batch)] == [("succeeded", 1)] * 10
    assert len(stack.ledger("rows")) == 10


def test_rows_that_compete_for_the_gil_all_succeed_beside_an_idle_worker(stack):
    batch = send_batch(stack, "crunch", [{"row": row} for row in range(200)])
    stack.add_worker()

    assert [row["result"] for row in batch_results(stack, batch)] == list(range(200))


def test_hooks_rules_and_validators_that_block_hold_up_only_their_own_turn(stack):
    turns = [
        send_calls(stack, ("where", {}), vars={"hook_gate": "hook"}),
        send_calls(stack, ("slow_rule", {"gate": "rule"})),
        send_calls(stack, ("slow_validator", {"gate": "validator"})),
    ]
    wait_until(lambda: stack.ledger("hook") or stack.ledger("validator"))

    assert greets(stack)
    for gate in ("hook", "rule", "validator"):
        stack.open_gate(gate)
    assert [outcomes(stack.api.ended(turn)) for turn in turns] == [[("succeeded", 1)]] * 3
    assert str(stack.workers[0].pid) not in stack.ledger("hook") + stack.ledger("rule") + stack.ledger("validator")
