from tests.harness import wait_until

from .support import TOOLS, batch_results, faults, run_call, send_batch


def test_a_process_is_not_taken_for_stalled_while_a_task_of_its_lifespan_warms_up(stack):
    stack.open_gate("warm-up")
    batch = send_batch(stack, "where", [{}])
    wait_until(lambda: stack.ledger("warm"))
    wait_until(lambda: stack.api.read(f"/v1/batches/{batch['id']}")["counts"]["queued"], "the call to go back")

    stack.open_gate("warm")

    assert [str(row["result"]) for row in batch_results(stack, batch)] == stack.ledger("warm")
    assert not faults(stack, "(none)", "stalled")


def test_a_lifespan_has_time_to_close(start_cluster):
    cluster = start_cluster(tools=TOOLS, env={"CLOSING_SECONDS": "6"})
    process = run_call(cluster, "where")["result"]

    assert cluster.workers[0].stop() == 0

    assert cluster.ledger("closed") == [str(process)]
