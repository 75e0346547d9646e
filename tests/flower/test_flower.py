from importlib.metadata import version

import pytest
from playwright.sync_api import expect

from offpath.testing import Ask, Fail, Say
from tests.console.browser import open_browser

from .conftest import PASSWORD, Flower

PRIVATE = "private-words"


def test_calls_are_listed_by_tool_with_outcome_and_duration_and_nothing_private(cluster, api, flower):
    message, _ = cluster.script(
        Ask(("echo", {"value": PRIVATE}), ("fail", {"how": "exception", "text": PRIVATE}), (PRIVATE, {})), Say(PRIVATE)
    )
    turn = api.run_turn(f"{message} {PRIVATE}", vars={"user": PRIVATE}, conversation_id=PRIVATE)
    succeeded, failed, _ = (call["id"] for call in turn["calls"])

    tasks = [flower.task_in_state(succeeded, "SUCCESS"), flower.task_in_state(failed, "FAILURE")]
    tasks.append(flower.task_in_state(f"{turn['id']}.2", "SUCCESS"))

    assert [(task["name"], task["runtime"] > 0) for task in tasks] == [
        ("tool.echo", True),
        ("tool.fail", True),
        ("step", True),
    ]
    pages = ["/", "/broker", "/metrics", "/api/tasks", "/api/workers", f"/worker/{tasks[0]['worker']}"]
    for path in [*pages, f"/task/{succeeded}", f"/task/{failed}"]:
        response = flower.get(path)
        assert (response.status_code, PRIVATE in response.text, PASSWORD in response.text) == (200, False, False), path


@pytest.mark.needs("chromium|google-chrome")
def test_terminating_a_task_in_the_browser_cancels_its_call_and_the_turn_goes_on(cluster, api, flower, name):
    message, script = cluster.script(Ask(("hold", {"gate": name})), Say("It was stopped."))
    turn = api.calls_reach(api.send_turn(message), "running")
    call_id = turn["calls"][0]["id"]
    worker = flower.task_in_state(call_id, "STARTED")["worker"]

    with open_browser() as browser:
        page = browser.new_page(base_url=str(flower.base_url))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"/worker/{worker}")
        expect(page.get_by_role("heading", name=worker)).to_be_visible()
        if not version("flower").startswith("2.0."):  # That one cannot hide the controls that we refuse.
            expect(page.get_by_text("Shut Down")).to_have_count(0)
        page.goto("/tasks")
        expect(page.get_by_role("row", name=call_id)).to_contain_text("tool.hold")
        page.get_by_role("link", name=call_id).click()
        page.wait_for_load_state()
        page.get_by_role("button", name="Terminate").click()
        turn = api.ended(turn)

    assert (turn["calls"][0]["status"], turn["answer"]) == ("cancelled", "It was stopped.")
    assert script.requests[1].results[0]["error"]["code"] == "cancelled"
    flower.task_in_state(call_id, "REVOKED")
    assert cluster.ledger(name) == ["start", "cancelled"]


def test_revoking_a_step_that_waits_to_retry_cancels_its_turn(cluster, api, flower):
    turn = api.send_turn(cluster.script(Fail(429, retry_after=50))[0])
    flower.task_in_state(f"{turn['id']}.1", "RETRY")

    assert flower.post(f"/api/task/revoke/{turn['id']}.1").status_code == 200

    assert api.ended(turn)["status"] == "cancelled"
    flower.task_in_state(f"{turn['id']}.1", "REVOKED")


def test_the_broker_page_counts_waiting_calls(cluster, api, flower, name):
    turn = api.send_turn(cluster.script(Ask(*[("hold_thread", {"gate": name})] * 3), Say("Done."))[0])
    api.calls_reach(turn, "running", "queued", "queued")

    lengths, page = flower.queue_lengths(), flower.get("/broker").text
    cluster.open_gate(name)

    assert (lengths["chat.default.thread"], lengths["steps"]) == (2, 0)
    assert ">2<" in "".join(page.partition('id="chat.default.thread"')[2].partition("</tr>")[0].split())
    api.ended(turn)


@pytest.mark.parametrize(
    ("method", "path", "headers", "status", "reason"),
    [
        ("GET", "/tasks", {"Host": "elsewhere.example"}, 403, "only to localhost"),
        ("POST", "/api/task/revoke/call_1", {"Origin": "https://elsewhere.example"}, 403, "other sites"),
        ("POST", "/api/task/send-task/offpath.call", {}, 403, "only watch and revoke"),
        ("POST", "/api/task/revoke/msg_1", {}, 400, "Only a call or a model step"),
    ],
)
def test_flower_refuses_other_sites_and_other_controls(flower, method, path, headers, status, reason):
    response = flower.request(method, path, headers=headers)

    assert (response.status_code, reason in response.text) == (status, True)
    assert "access-control-allow-origin" not in response.headers


def test_a_password_guards_every_page_but_the_health_check(cluster):
    with Flower(cluster, OFFPATH_FLOWER_AUTH="admin:secret") as guarded:
        guarded.wait_until_up()
        for path in ("/", "/broker", "/metrics", "/api/tasks", "/api/queues/length"):
            assert guarded.get(path).status_code == 401, path
            assert guarded.get(path, auth=("admin", "secret")).status_code == 200, path
        assert guarded.post("/api/task/revoke/call_1").status_code == 401
        guarded.process.stop()
