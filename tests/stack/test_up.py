"""One running `offpath up`, with a user's own tools.py."""

import json
import stat

import httpx2
import psutil
import pytest

from offpath.testing import Ask, Say
from tests.harness import wait_until
from tests.harness.ports import unused_port

from .support import READY, Command, Up, answers

TOOLS = '''
from offpath import tool

@tool
def {name}(text: str) -> str:
    """Shout."""
    return text.{method}()
'''
SHOUT = TOOLS.format(name="shout", method="upper")


@pytest.fixture(scope="module")
def up(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("up")
    (folder / "tools.py").write_text(SHOUT)
    with Up(folder, "--tools", "tools.py", "--reload", "--flower-port", unused_port(), env=model.env()) as up:
        up.wait_for(READY)
        assert answers(f"{up.url}/readyz")
        yield up


def run_tool(up, model, name, tool="shout", **fields):
    model.script(name, Ask((tool, {"text": name})), lambda request: Say(str(request.results[0].get("output"))))
    return up.api.run_turn(name, **fields)


def test_up_prints_addresses_that_work(up):
    assert (up.address("Console"), up.address("API")) == (f"{up.url}/", f"{up.url}/v1")
    secret = up.folder / up.address("Webhook secret")
    assert up.api.read("/v1/webhook-secret")["secrets"] == [secret.read_text().strip()]
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert (up.folder / up.address("Data") / ".gitignore").read_text() == "*\n"


def test_only_the_api_and_flower_listen_and_only_on_loopback(up):
    wait_until(lambda: answers(up.address("Flower") + "/healthcheck"))
    sockets = [each for child in psutil.Process(up.pid).children(recursive=True) for each in child.net_connections()]
    listening = {f"http://{each.laddr.ip}:{each.laddr.port}" for each in sockets if each.status == "LISTEN"}
    assert listening == {up.url, up.address("Flower")}


def test_flower_lists_a_call_by_its_tool_without_arguments_or_result(up, model, name):
    flower = up.address("Flower")
    wait_until(lambda: answers(f"{flower}/healthcheck"))

    def listed():
        run_tool(up, model, name)  # Flower misses what runs before it has subscribed.
        tasks = httpx2.get(f"{flower}/api/tasks", trust_env=False, verify=False).json().values()
        return [task for task in tasks if (task["name"], task["state"]) == ("tool.shout", "SUCCESS")]

    tasks = wait_until(listed, "the call in Flower")
    assert tasks[0]["runtime"] > 0
    assert name not in json.dumps(tasks).lower()


def test_a_second_up_on_the_same_data_is_refused(up, model):
    with Up(up.folder, "--no-flower", env=model.env()) as second:
        assert second.wait() == 1
    assert second.log.startswith("offpath: Another offpath is running on .offpath.")


def test_listen_prints_signed_webhooks_and_refuses_others(up, model, name, tmp_path):
    port = unused_port()
    url = f"http://127.0.0.1:{port}/"
    with Command(tmp_path, "listen", "--port", port, env={"OFFPATH_URL": up.url}) as listen:
        listen.wait_for(f'"webhook_url": "{url}"')
        headers = {"webhook-id": "a", "webhook-timestamp": "1", "webhook-signature": "v1,AAAA"}
        for given in ({}, headers, headers | {"webhook-timestamp": "soon"}):
            forged = httpx2.post(url, json={"type": "forged"}, headers=given, trust_env=False, verify=False)
            assert forged.status_code == 401
        turn = run_tool(up, model, name, webhook_url=url, metadata={"note": "\x9b2J"})
        listen.wait_for("turn.completed")

    (webhook,) = [json.loads(line) for line in listen.log.splitlines() if line.startswith("{")]
    assert (webhook["data"]["id"], webhook["data"]["answer"]) == (turn["id"], name.upper())
    assert webhook["data"]["metadata"] == {"note": "\x9b2J"}
    assert "\x9b" not in listen.log


def test_children_that_die_are_restarted_and_no_turn_is_lost(up, model, name):
    earlier = run_tool(up, model, name)
    roles = ("redis", "api", "worker", "flower")
    before = [up.child(role) for role in roles]
    for child in before:
        child.kill()
    wait_until(lambda: all(up.child(role) not in (None, old) for role, old in zip(roles, before, strict=True)))
    wait_until(lambda: answers(f"{up.url}/readyz") and answers(up.address("Flower") + "/healthcheck"))

    assert up.api.read(f"/v1/turns/{earlier['id']}")["answer"] == name.upper()
    assert run_tool(up, model, f"{name}-again")["answer"] == f"{name}-again".upper()
    assert "offpath: Worker 1 got signal 9; restarting it" in up.log


def test_reload_reports_a_broken_edit_and_picks_up_the_fixed_one(up, model, name):
    redis = up.child("redis")
    (up.folder / "tools.py").write_text("def broken(:\n")
    for role in ("The API", "Worker 1"):
        up.wait_for(f"{role} cannot start, and will keep trying: Could not load the tools in tools.py")

    (up.folder / "tools.py").write_text(SHOUT + TOOLS.format(name="title", method="title"))
    wait_until(lambda: answers(f"{up.url}/readyz"))

    assert run_tool(up, model, name, "title")["answer"] == name.title()
    assert up.child("redis") == redis
