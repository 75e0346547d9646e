from collections import Counter

from tests.faults.support import hasten_recovery
from tests.harness import wait_until

from .steps import counts, ended, results, start


def test_killing_the_worker_and_redis_leaves_exactly_one_result_per_row(start_cluster):
    cluster = start_cluster(async_slots=50)
    api = cluster.api
    # Quick rows, which note each start, among rows that are sure to be running at the kill.
    slow = [{"tool": tool, "arguments": {"gate": tool}} for tool in ("hold", "hold_idempotent")]
    calls = [
        slow[n // 20 % 2] if n % 20 == 0 else {"tool": "flaky_once_only", "arguments": {"name": "rows", "failures": 0}}
        for n in range(2000)
    ]
    batch = start(api, None, [], calls=[call | {"custom_id": n} for n, call in enumerate(calls)], concurrency=100)
    wait_until(lambda: len(cluster.ledger("rows")) > 300)
    cluster.workers[0].kill()
    recovered = hasten_recovery(cluster)
    cluster.redis.kill()
    for gate in ("hold", "hold_idempotent"):
        cluster.open_gate(gate)
    cluster.redis.start()
    cluster.workers[0].start()
    wait_until(lambda: api.get("/v1/batches").status_code == 200)
    wait_until(recovered)

    final, rows = ended(api, batch), results(api, batch)
    assert [row["custom_id"] for row in rows] == list(range(2000))
    assert counts(final) == Counter(row["status"] for row in rows)
    assert counts(final).keys() == {"succeeded", "interrupted"}
    assert {row["status"] for row in rows if row["name"] == "hold_idempotent"} == {"succeeded"}
    starts = Counter(cluster.ledger("rows"))
    assert set(starts.values()) == {1}
    assert all(row["id"] in starts for row in rows if (row["name"], row["status"]) == ("flaky_once_only", "succeeded"))
