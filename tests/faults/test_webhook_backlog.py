import threading

from offpath.testing import Say
from tests.harness import Receiver, wait_until


def test_deliveries_that_wait_for_a_slow_host_show_in_the_metrics(start_cluster):
    cluster, answer = start_cluster(webhook_host_concurrency=2), threading.Event()

    def waiting(count):
        return f'offpath_limit_waiting{{lane="chat",limit="host"}} {count}.0' in cluster.api.get("/metrics").text

    with Receiver(lambda hook: answer.wait() and 204) as receiver:
        try:
            turns = [cluster.api.run_turn(cluster.script(Say("Hi."))[0], webhook_url=receiver.url) for _ in range(5)]
            assert waiting(3)
            cluster.api.delete(f"/v1/conversations/{turns[-1]['conversation_id']}")
            assert waiting(2)
        finally:
            answer.set()
        wait_until(lambda: waiting(0))
