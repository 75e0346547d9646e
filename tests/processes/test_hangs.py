from tests.faults.support import outcomes, send_calls
from tests.harness import wait_until

from .support import TOOLS, faults, run_call, started, wait_until_gone


def test_threads_that_outlive_their_timeout_give_their_slots_back_and_end_with_their_process(start_cluster):
    stack = start_cluster(tools=TOOLS, env={"CLOSING_SECONDS": "1.5"})
    neighbour = started(stack, "pay", "neighbour")
    assert outcomes(stack.api.ended(started(stack, "hang", "never", 2))) == [("interrupted", 1)] * 2

    stack.open_gate("open")
    assert run_call(stack, "hang", {"gate": "open"})["status"] == "succeeded"

    wait_until(lambda: faults(stack, "hang", "hung") == 2)
    assert "Tool hang ran on past its timeout" in stack.logs
    stack.open_gate("neighbour")
    assert outcomes(stack.api.ended(neighbour)) == [("succeeded", 1)]
    wait_until_gone(stack.ledger("never"))
    assert stack.ledger("never")[0] in stack.ledger("closed"), "its lifespan was closed"
    assert not faults(stack, "(none)", "stalled"), "closing is no stall"


def test_a_coroutine_that_ignores_its_cancellation_ends_with_its_process(stack):
    turn = stack.api.ended(send_calls(stack, ("ignore_cancellation", {"name": "stubborn"})))

    assert outcomes(turn) == [("interrupted", 1)]
    wait_until_gone(stack.ledger("stubborn"))
    assert run_call(stack, "where")["status"] == "succeeded"
