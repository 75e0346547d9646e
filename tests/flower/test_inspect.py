import json
import subprocess
import sys

import pytest
from kombu import pools

from offpath.settings import Settings
from offpath.testing import Ask, Say
from offpath.workers.celery_parts.app import make_app
from tests.harness import wait_until
from tests.harness.waiting import PATIENCE

from .conftest import PASSWORD


@pytest.fixture
def control(cluster):
    with make_app(Settings(redis_url=cluster.env["OFFPATH_REDIS_URL"])) as app:
        yield app.control
    pools.reset()  # They are global, and their connections would not survive a restart of Redis.


@pytest.fixture
def held_turn(cluster, api, name):
    """Starts a turn whose call keeps running. `name` is its argument."""
    yield lambda: api.calls_reach(api.send_turn(cluster.script(Ask(("hold", {"gate": name})), Say("."))[0]), "running")
    cluster.open_gate(name)


def test_the_celery_command_lists_running_calls(cluster, flower, held_turn):
    call_id = held_turn()["calls"][0]["id"]
    (worker,) = flower.read("/api/workers")

    argv = ["celery", "-A", "offpath.workers", "inspect", "active", "--json", "-d", worker, "-t", str(PATIENCE)]
    output = subprocess.check_output([sys.executable, "-m", *argv], env=cluster.env, cwd=cluster.folder)

    assert (call_id, "tool.hold") in [(task["id"], task["name"]) for task in json.loads(output)[worker]]


def test_inspect_answers_without_the_password_or_arguments(control, held_turn, name):
    held_turn()
    inspect = control.inspect(timeout=PATIENCE, limit=1)

    commands = ("ping", "active", "stats", "registered", "active_queues", "conf", "report")
    replies = {command: getattr(inspect, command)().popitem()[1] for command in commands}

    assert replies["ping"] == {"ok": "pong"}
    assert replies["stats"]["total"]["tool.hold"] >= 1
    assert replies["registered"] == ["offpath.call", "offpath.delivery", "offpath.step"]
    assert {"steps", "deliveries", "chat.default.async"} <= {queue["name"] for queue in replies["active_queues"]}
    assert PASSWORD not in str(replies)
    assert name not in str(replies)


def test_controls_that_would_bypass_the_store_are_refused(control):
    (reply,) = control.cancel_consumer("steps", reply=True, timeout=PATIENCE, limit=1)

    assert list(reply.values()) == [{"error": "Offpath's settings decide this."}]


@pytest.mark.parametrize("command", ["worker", "worker --detach", "multi start one", "beat", "purge -f", "call any"])
def test_celery_commands_that_would_mislead_are_refused(cluster, command):
    argv = [sys.executable, "-m", "celery", "-A", "offpath.workers", *command.split()]

    ended = subprocess.run(argv, env=cluster.env, cwd=cluster.folder, capture_output=True, text=True, timeout=PATIENCE)

    assert (ended.returncode, "Run `offpath worker`" in ended.stderr) == (1, True), ended.stderr


def test_the_celery_command_shows_events_and_revokes(cluster, api, flower, held_turn):
    celery = [sys.executable, "-u", "-m", "celery", "-A", "offpath.workers"]
    dump = cluster.spawn("events", [*celery, "events", "--dump"])
    wait_until(lambda: "heartbeat" in dump.log, "a heartbeat")
    turn = held_turn()
    call_id = turn["calls"][0]["id"]

    revoke = ["control", "revoke", call_id, "-d", *flower.read("/api/workers"), "-t", str(PATIENCE)]
    subprocess.run([*celery, *revoke], env=cluster.env, cwd=cluster.folder, check=True)

    assert api.ended(turn)["calls"][0]["status"] == "cancelled"
    wait_until(lambda: f"task revoked: tool.hold({call_id})" in dump.log, "the event")
    dump.kill()


def test_a_fault_in_remote_control_stops_neither_it_nor_the_work(cluster, api, control, held_turn, name):
    turn = held_turn()
    wait_until(lambda: control.ping(timeout=0.5, limit=1), "a pong")

    assert cluster.store.publish("/0.offpath.pidbox", json.dumps({"not": "a message"})) == 1

    wait_until(lambda: "remote control failed" in cluster.workers[0].log)
    wait_until(lambda: control.ping(timeout=0.5, limit=1), "a pong")
    cluster.open_gate(name)
    assert api.ended(turn)["calls"][0]["status"] == "succeeded"


def test_inspect_and_flower_work_again_after_redis_restarts(cluster, api, flower, control, held_turn):
    (worker,) = flower.read("/api/workers")

    def calls_counted():
        return flower.read("/api/workers", refresh=1, workername=worker)[worker]["stats"]["total"].get("tool.hold", 0)

    counted_before = calls_counted()
    cluster.redis.kill()
    wait_until(lambda: "cannot reach Redis" in flower.process.log)
    cluster.redis.start()
    wait_until(lambda: api.get("/readyz").status_code == 200)
    wait_until(lambda: control.ping(timeout=0.5, limit=1), "a pong")

    def flower_hears_the_worker():
        control.heartbeat()
        return flower.read("/workers", json=1)["data"][0].get("worker-heartbeat", 0) > heard

    heard = flower.read("/workers", json=1)["data"][0].get("worker-heartbeat", 0)
    wait_until(flower_hears_the_worker)
    turn = held_turn()
    flower.task_in_state(turn["calls"][0]["id"], "STARTED")
    assert flower.post(f"/api/task/revoke/{turn['calls'][0]['id']}").status_code == 200

    assert api.ended(turn)["calls"][0]["status"] == "cancelled"
    wait_until(lambda: calls_counted() > counted_before, "Flower to inspect the worker")
