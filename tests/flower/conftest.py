from contextlib import suppress

import httpx2
import pytest

from offpath.stack.redis_server import server_command
from tests.harness import Api, Cluster, wait_until
from tests.harness.ports import unused_port

PASSWORD = "sesame-for-redis"


class Flower(Api):
    def __init__(self, cluster, **env):
        port = unused_port()
        super().__init__(f"http://127.0.0.1:{port}")
        self.process = cluster.offpath("flower", "--port", port, env=env)

    def wait_until_up(self):
        def answers():
            assert self.process.alive, self.process.log
            with suppress(httpx2.TransportError):
                return self.get("/healthcheck").status_code == 200

        wait_until(answers, "Flower")

    def task_in_state(self, task_id, state):
        def reached():
            task = self.read("/api/tasks").get(task_id)
            return task and task["state"] == state and task

        return wait_until(reached, f"{task_id} to be {state}")

    def queue_lengths(self):
        return {queue["name"]: queue["messages"] for queue in self.read("/api/queues/length")["active_queues"]}


@pytest.fixture(scope="package")
def own_cluster(tmp_path_factory):
    """Its Redis has a password, and its one thread slot lets a queue fill."""
    folder = tmp_path_factory.mktemp("flower")
    url = server_command(folder)[1].replace("://", f"://offpath:{PASSWORD}@")
    user = ["--user", "offpath", "on", f">{PASSWORD}", "~*", "&*", "+@all"]
    with Cluster(folder, workers=0, redis_url=url, redis_options=user, thread_slots=1) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def flower(own_cluster):
    """Started before the worker, so it has to notice one that comes later."""
    with Flower(own_cluster) as flower:
        flower.wait_until_up()
        own_cluster.add_worker()
        wait_until(lambda: "steps" in flower.queue_lengths(), "Flower to know the worker")
        yield flower


@pytest.fixture
def cluster(own_cluster, flower):
    yield own_cluster
    own_cluster.check()
    assert PASSWORD not in own_cluster.logs
