from tests.harness import wait_until
from tests.processes.support import TOOLS, send_batch


def test_a_worker_that_joins_in_mid_batch_gets_some_of_its_rows(start_cluster):
    cluster = start_cluster(tools=TOOLS)
    send_batch(cluster, "look_up", [{"gate": "rows"}] * 20_000)
    wait_until(lambda: len(cluster.ledger("rows")) == 32)
    cluster.add_worker()

    cluster.open_gate("rows")

    wait_until(lambda: len(set(cluster.ledger("rows"))) > 1, "a row to run in another process")
