import sys
from contextlib import contextmanager
from pathlib import Path

from offpath.stack.redis_server import server_command
from tests.harness import Cluster, wait_until

HERE = Path(__file__).parent


def kombu_url(folder, database):
    """Another database of the Redis that a cluster in `folder` starts."""
    return server_command(folder)[1].replace("unix://", "redis+socket://") + f"?virtual_host={database}"


@contextmanager
def beside_their_app(folder, broker=None, env=None, **settings):
    backend = kombu_url(folder, 1)
    theirs = {"THEIR_BROKER": broker or kombu_url(folder, 1), "THEIR_BACKEND": backend, "PYTHONPATH": str(HERE)}
    with Cluster(folder, [HERE / "their_tools.py"], env=theirs | (env or {}), **settings) as cluster:
        yield cluster


def start_their_worker(cluster, app="their_app", queues="celery,pricing", concurrency=2):
    """A stock prefork worker."""
    options = ["--queues", queues, f"--concurrency={concurrency}", "--without-mingle", "--loglevel=info"]
    worker = cluster.spawn("celery", [sys.executable, "-m", "celery", "-A", app, "worker", *options])
    wait_until(lambda: " ready." in worker.log or not worker.alive, "their worker")
    assert worker.alive, worker.log
    return worker
