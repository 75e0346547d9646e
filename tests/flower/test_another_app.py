"""The user's own Celery app, imported with their tools, on the same Redis database as Offpath."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from celery import Celery
from kombu import pools

from offpath.settings import Settings
from offpath.stack.redis_server import server_command
from offpath.testing import Ask, Say
from offpath.workers.celery_parts.app import make_app
from tests.chaos.checker import celery_event_text
from tests.harness import Cluster, wait_until
from tests.harness.cluster import TOOLS
from tests.harness.waiting import PATIENCE
from tests.processes.support import run_call

from .conftest import Flower

THEIR_APP = Path(__file__).with_name("their_app.py")
THEIR_WORKER = "theirs@shop"


@pytest.fixture(scope="module")
def their_variables(tmp_path_factory):
    """Each would lead Offpath to a module that fails or to a socket that does not exist."""
    folder = tmp_path_factory.mktemp("theirs")
    for module in ("celeryconfig", "their_config", "their_loader"):
        (folder / f"{module}.py").write_text("raise SystemExit('Their module was imported.')")
    urls = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND")
    modules = {"CELERY_CONFIG_MODULE": "their_config", "CELERY_LOADER": "their_loader:Loader"}
    return {**dict.fromkeys(urls, f"redis+socket://{folder}/none"), **modules, "PYTHONPATH": str(folder)}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-apps")
    env = {"THEIR_BROKER": server_command(folder)[1].replace("unix://", "redis+socket://")}
    with Cluster(folder, tools=(TOOLS, THEIR_APP), env=env) as cluster:
        argv = ["-A", "their_app", "worker", "--pool=solo", "--events", "--without-mingle", "-n", THEIR_WORKER]
        cluster.their_worker = cluster.spawn(
            "theirs", [sys.executable, "-m", "celery", *argv], {"PYTHONPATH": str(THEIR_APP.parent)}
        )
        with (
            Celery(broker=env["THEIR_BROKER"], set_as_current=False) as cluster.theirs,
            make_app(Settings(redis_url=cluster.redis_url)) as cluster.ours,
        ):
            wait_until(lambda: cluster.theirs.control.ping([THEIR_WORKER], timeout=0.5), "their worker")
            yield cluster
        pools.reset()


def who_answers(app):
    replies = wait_until(app.control.ping, "a pong")
    return [name.partition("-")[0] for reply in replies for name in reply]


def test_none_of_their_signal_handlers_runs_in_the_workers_own_process(stack):
    wait_until(lambda: stack.ours.control.ping(limit=1), "a pong")

    assert "worker_init" in stack.ledger(f"signals-{stack.their_worker.pid}")
    assert stack.ledger(f"signals-{stack.workers[0].pid}") == []


def test_each_side_reaches_only_its_own_workers(stack):
    assert who_answers(stack.ours) == ["offpath"]
    assert who_answers(stack.theirs) == [THEIR_WORKER]


def test_their_revoke_and_shutdown_leave_offpath_alone(stack, name):
    turn = stack.api.send_turn(stack.script(Ask(("hold", {"gate": name})), Say("Done."))[0])
    call_id = stack.api.calls_reach(turn, "running")["calls"][0]["id"]
    worker = stack.store.zrange("offpath:workers", 0, -1)

    stack.theirs.control.revoke(call_id)
    stack.theirs.control.shutdown(worker)
    stack.ours.control.revoke("call_ours")
    assert stack.ours.control.ping(worker, timeout=PATIENCE)  # Commands are handled in order.
    stack.open_gate(name)

    assert stack.api.ended(turn)["calls"][0]["status"] == "succeeded"
    assert stack.api.run_turn(stack.script(Say("Still here."))[0])["answer"] == "Still here."
    assert stack.theirs.control.inspect([THEIR_WORKER], timeout=PATIENCE).revoked() == {THEIR_WORKER: [call_id]}


def test_events_keep_to_their_own_side(stack):
    channels = {}
    with stack.store.pubsub(ignore_subscribe_messages=True) as listener:
        listener.psubscribe("*celeryev*")

        def both_heard():
            if message := listener.get_message():
                channels[THEIR_WORKER in celery_event_text(message["data"])] = message["channel"].split("/")[1]
            return len(channels) == 2

        wait_until(both_heard)
    assert channels == {True: "0.celeryev", False: "0.offpath.celeryev"}


def test_their_variables_do_not_mislead_the_celery_command_flower_or_a_worker(stack, their_variables):
    worker = stack.add_worker(env=their_variables | {"OFFPATH_TOOLS": str(TOOLS)})
    inspect = stack.ours.control.inspect()
    [name] = wait_until(lambda: [name for name, stats in (inspect.stats() or {}).items() if stats["pid"] == worker.pid])

    def celery(*arguments):
        argv = [sys.executable, "-m", "celery", "-A", "offpath.workers", *arguments, "-j", "-d", name, "-t", "30"]
        return json.loads(subprocess.check_output(argv, env=stack.env | their_variables, cwd=stack.folder))

    with Flower(stack, **their_variables) as flower:
        flower.wait_until_up()
        wait_until(lambda: name in flower.read("/api/workers"), "Flower to know the worker")
        assert THEIR_WORKER not in flower.read("/api/workers")
        flower.process.stop()
    assert celery("inspect", "registered") == {name: ["offpath.call", "offpath.delivery", "offpath.step"]}
    celery("control", "shutdown")
    assert worker.wait() == 0


def test_their_variables_do_not_mislead_a_tool_process(start_cluster, their_variables):
    assert run_call(start_cluster(env=their_variables), "add", {"a": 1, "b": 2})["result"] == 3
