"""POST /v1/turns/{id}/retry."""

import threading

import openai
import pytest

from offpath.testing import Ask, Fail, Raw, Say
from tests.harness import Api, wait_until

ADD = Ask(("add", {"a": 1, "b": 2}))
MESSAGE = {"role": "user", "content": "Hi"}


def retry(api, turn, key=None):
    return api.post(f"/v1/turns/{turn['id']}/retry", headers={"Idempotency-Key": key} if key else None)


def resumed(api, turn):
    response = retry(api, turn)
    assert response.status_code == 202, response.text
    return api.ended(turn)


def refusal(response):
    return response.status_code, response.json()["code"]


def test_a_failed_turn_resumes_at_its_last_step_and_runs_no_call_again(cluster, api, name):
    message, script = cluster.script(ADD, Fail(401), Say("3."))
    failed = api.run_turn(message, conversation_id=name)

    turn = resumed(api, failed)

    assert (turn["answer"], turn["error"], turn["calls"]) == ("3.", None, failed["calls"])
    assert script.requests[2].body == script.requests[1].body
    assert turn["id"] not in [each["id"] for each in api.read("/v1/turns", status="failed")["items"]]
    following, after = cluster.script(Say("Yes."))
    api.run_turn(following, conversation_id=name)
    assert (after.requests[0].user_texts, after.requests[0].all_results) == ([message, following], [{"output": 3}])


def test_readers_go_on_from_the_end_that_they_saw_and_new_ones_see_a_single_end(cluster, api):
    release = threading.Event()
    failed = api.run_turn(cluster.script(Fail(401), Say("Hello.", hold=release))[0])
    seen = list(api.events(failed))

    turn = retry(api, failed).json()
    assert (turn["status"], turn["error"], turn["ended_at"]) == ("looking_it_up", None, None)
    assert api.read(f"/v1/turns/{turn['id']}", wait=30, after=failed["version"])["status"] == "looking_it_up"
    release.set()

    rest, whole = list(api.events(turn, params={"after": seen[-1].id})), list(api.events(turn))
    assert [event.type for event in rest] == ["status", "step", "status", "end"]
    assert (rest[1].data["step"], rest[1].data["attempt"]) == (1, 2)
    assert whole == [*seen[:-1], whole[len(seen) - 1], *rest]
    assert [event.id for event in whole if event.type == "end"] == [len(whole)]


def test_each_ending_sends_its_webhook(cluster, api, receiver):
    failed = api.run_turn(cluster.script(Fail(401), Say("Hello."))[0], webhook_url=receiver.url)
    resumed(api, failed)

    def delivered():
        items = api.read("/v1/deliveries", status="delivered")["items"]
        return sorted(item["type"] for item in items if item["subject_id"] == failed["id"])

    wait_until(lambda: delivered() == ["turn.completed", "turn.failed"])


def test_a_repeat_changes_nothing(cluster, api):
    message, script = cluster.script(Fail(401), Fail(401), Say("Hello."))
    turn = api.run_turn(message)
    retry(api, turn, key="first")
    failed_again = api.ended(turn)
    assert retry(api, turn, key="first").json()["version"] == failed_again["version"]

    assert [retry(api, turn).status_code for _ in range(3)] == [202] * 3
    api.ended(turn)
    assert (retry(api, turn).json()["answer"], len(script.requests)) == ("Hello.", 3)


def test_only_a_failed_turn_is_retried(cluster, api, name):
    completed = api.run_turn(cluster.script(Say("Hello."))[0])
    running = api.send_turn(cluster.script(Ask(("hold", {"gate": name})))[0])
    api.calls_reach(running, "running")
    assert refusal(retry(api, completed)) == refusal(retry(api, running)) == (409, "turn_not_failed")
    api.post(f"/v1/turns/{running['id']}/cancel")
    assert refusal(retry(api, running)) == (409, "turn_not_failed")
    assert refusal(retry(api, {"id": "turn_0"})) == (404, "not_found")


@pytest.mark.parametrize("since", ["answered", "refused", "running", "appended"])
def test_a_turn_that_its_conversation_has_left_behind_stays_failed(cluster, api, name, since):
    failed, release = api.run_turn(cluster.script(Fail(401))[0], conversation_id=name), threading.Event()
    if since == "appended":
        api.post(f"/v1/conversations/{name}/messages", json={"messages": [MESSAGE]})
    elif since == "running":
        api.send_turn(cluster.script(Say("Hi.", hold=release))[0], conversation_id=name)
    else:
        api.run_turn(cluster.script(Say("Hi.") if since == "answered" else Fail(400))[0], conversation_id=name)

    assert refusal(retry(api, failed)) == (409, "conversation_moved_on")
    release.set()


def test_a_new_message_waits_for_a_resumed_turn(cluster, api, name):
    release = threading.Event()
    failed = api.run_turn(cluster.script(Fail(401), Say("Hello.", hold=release))[0], conversation_id=name)
    retry(api, failed)
    busy = api.post("/v1/turns", json={"message": "Hi", "conversation_id": name, "if_busy": "reject"})
    release.set()
    assert refusal(busy) == (409, "conversation_busy")


def test_refused_input_cannot_be_retried(cluster, api):
    blocked = api.run_turn(cluster.script(Raw({"promptFeedback": {"blockReason": "SAFETY"}}))[0])
    assert refusal(retry(api, blocked)) == (409, "input_refused")


def test_refused_results_stay_withheld(cluster, api):
    message, script = cluster.script(ADD, Raw({"promptFeedback": {"blockReason": "SAFETY"}}), Say("Done."))
    assert resumed(api, api.run_turn(message))["answer"] == "Done."
    assert "could not be shown" in script.requests[2].results[0]["output"]


def test_a_cut_off_answer_is_taken_back_and_written_anew(cluster, api):
    message, script = cluster.script(Say("The first ha", finish="MAX_TOKENS"), Say("All of it."))
    turn = resumed(api, api.run_turn(message, stream=True))
    assert (turn["answer"], script.requests[1].body) == ("All of it.", script.requests[0].body)
    assert [event.type for event in api.events(turn) if "text" in event.type] == ["text", "text_reset", "text"]


def test_a_failed_response_resumes_with_its_turn(cluster, api):
    with openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="unused") as client:
        response = client.responses.create(model="offpath", input=cluster.script(ADD, Fail(401), Say("3."))[0])
        assert response.status == "failed"
        retry(api, {"id": response.turn_id})
        *_, last = client.responses.retrieve(response.id, stream=True)
    assert (last.type, last.response.output_text) == ("response.completed", "3.")


def test_a_retry_keeps_to_every_limit_and_to_its_tenant(start_cluster, name):
    cluster = start_cluster(api_keys="one:first,two:second", turn_timeout=2, max_steps=2, max_backlog=1)
    api, hold = cluster.api, Ask(("hold", {"gate": name}))
    over_steps = api.run_turn(cluster.script(ADD, ADD, ADD, Say("3."))[0])
    assert over_steps["error"]["code"] == "step_limit"
    with Api(cluster.url, "second") as other, Api(cluster.url) as browser:
        assert refusal(retry(other, over_steps)) == (404, "not_found")
        by_link = browser.post(over_steps["links"]["cancel"].replace("/cancel", "/retry"))
        assert refusal(by_link) == (403, "link_out_of_scope")

    slow = api.send_turn(cluster.script(hold, Say("It was stopped."))[0])
    assert refusal(retry(api, over_steps)) == (429, "backlog_full")
    assert api.ended(slow)["error"]["code"] == "turn_timeout"
    cluster.store.config_set("maxmemory", 1)
    wait_until(lambda: api.post("/v1/conversations/c/messages", json={"messages": [MESSAGE]}).status_code == 503)
    assert refusal(retry(api, slow)) == (503, "store_full")
    cluster.store.config_set("maxmemory", 0)
    wait_until(lambda: retry(api, slow).status_code == 202)

    assert (api.ended(slow)["answer"], resumed(api, over_steps)["answer"]) == ("It was stopped.", "3.")


def test_a_call_that_the_timeout_stopped_is_not_run_again_if_the_model_asks(start_cluster, name):
    cluster, hold = start_cluster(turn_timeout=2), Ask(("hold", {"gate": name}))
    turn = resumed(cluster.api, cluster.api.run_turn(cluster.script(hold, hold, Say("Sorry."))[0]))
    assert [call["error"]["code"] for call in turn["calls"]] == ["cancelled", "repeated_call"]
