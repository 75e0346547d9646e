"""Calls whose result comes from outside: client tools, and tools that defer."""

import pytest

from offpath.testing import Ask, Say
from tests.harness import wait_until

from .steps import TORCH, cancel, endings, model_view, next_prompt, refusal, request_calls, restart, settle


def test_the_client_answers_each_valid_call_by_its_id(cluster, api):
    calls = [("torch", {"on": value}) for value in (True, False, "maybe")]
    turn, script = request_calls(cluster, *calls, client_tools=[TORCH])
    waiting = api.calls_reach(turn, "needs_result", "needs_result", "rejected")
    on, off, invalid = waiting["calls"]
    assert (waiting["status"], on["client"], on["arguments"]) == ("needs_input", True, {"on": True})

    assert refusal(settle(api, on, "approve")) == refusal(settle(api, invalid, "result", result=1))
    assert settle(api, off, "result", error="It is stuck.").json()["status"] == "failed"
    assert settle(api, on, "result", result={"lit": [], "id": 2**63}).json()["status"] == "succeeded"
    api.ended(turn)

    assert model_view(script.requests[1].results) == [{"lit": [], "id": 2**63}, "tool_error", "invalid_arguments"]
    assert settle(api, on, "result", result={"id": 2**63, "lit": []}).status_code == 200
    assert refusal(settle(api, on, "result", result={"lit": True})) == (409, "call_not_waiting")


def test_a_result_is_null_only_if_the_client_says_so(cluster, api):
    turn, script = request_calls(cluster, ("torch", {"on": True}), client_tools=[TORCH])
    [call] = api.calls_reach(turn, "needs_result")["calls"]

    assert settle(api, call, "result").status_code == 422
    assert settle(api, call, "result", result=1, error="Both.").status_code == 422
    assert settle(api, call, "result", result=None).status_code == 200

    assert (endings(api.ended(turn)), script.requests[1].results) == (["succeeded"], [{"output": None}])


def test_a_schema_that_points_outside_itself_is_refused(api, receiver):
    parameters = {"type": "object", "properties": {"on": {"$ref": receiver.url}}}

    response = api.post("/v1/turns", json={"message": "Hi", "client_tools": [TORCH | {"parameters": parameters}]})

    assert refusal(response) == (422, "invalid_request")
    assert "$ref" in response.json()["detail"]


def test_a_deferred_result_comes_through_a_url_that_serves_that_call_alone(cluster, api, name):
    turn, script = request_calls(cluster, ("defer", {"name": f"{name}-1"}), ("defer", {"name": f"{name}-2"}))
    waiting = api.calls_reach(turn, "needs_result", "needs_result")
    [first], [second] = cluster.ledger(f"{name}-1"), cluster.ledger(f"{name}-2")
    assert waiting["status"] == "looking_it_up"

    crossed = f"{first.partition('?')[0]}?{second.partition('?')[2]}"
    assert refusal(api.post(crossed, json={"result": 0})) == (403, "link_out_of_scope")
    answers = [
        api.post(url, json={"result": value}) for url, value in [(second, 2), (first, 1), (first, 1), (first, 3)]
    ]

    assert [answer.status_code for answer in answers] == [200, 200, 200, 409]
    assert (api.ended(turn)["answer"], model_view(script.requests[1].results)) == ("Done.", [1, 2])


def test_a_result_may_come_before_the_tool_has_returned(cluster, api, name):
    gate = f"{name}-gate"
    turn, script = request_calls(cluster, ("defer", {"name": name, "gate": gate}))
    [url] = wait_until(lambda: cluster.ledger(name))

    assert api.post(url, json={"result": "early"}).status_code == 200
    ended = api.ended(turn)
    cluster.open_gate(gate)
    wait_until(lambda: cluster.ledger(gate) == ["start", "end"])

    assert model_view(script.requests[1].results) == ["early"]
    assert api.read(f"/v1/turns/{turn['id']}")["calls"] == ended["calls"]


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_a_late_result_revives_nothing(cluster, api, name, ending):
    arguments = {"name": name, "timeout": 0.05 if ending == "expired" else None}
    turn, _ = request_calls(cluster, ("defer", arguments), conversation_id=name)
    if ending == "cancelled":
        api.calls_reach(turn, "needs_result")
        cancel(api, turn)
    ended = api.ended(turn)

    assert refusal(api.post(cluster.ledger(name)[0], json={"result": "late"})) == (409, "call_not_waiting")

    assert model_view(next_prompt(cluster, name).all_results) == endings(ended) == [ending]
    assert api.read(f"/v1/turns/{turn['id']}")["version"] == ended["version"]


def test_waits_hold_no_worker_and_survive_the_death_of_every_process(tight, name):
    calls = ("pay", {"name": f"{name}-paid", "amount": 5}), ("torch", {"on": True}), ("defer", {"name": name})
    message, script = tight.script(Ask(*calls), Say("Done."))
    turn = tight.api.send_turn(message, client_tools=[TORCH])
    payment, torch, _ = tight.api.calls_reach(turn, "needs_approval", "needs_result", "needs_result")["calls"]
    wait_until(lambda: not tight.store.keys("offpath:claims:*"), "the workers to hold nothing")

    processes = [tight.redis, *tight.workers, *tight.apis]
    for process in processes:
        process.kill()
    restart(tight, *processes)
    settle(tight.api, payment, "approve")
    settle(tight.hasty_api, torch, "result", result="lit")
    tight.api.post(tight.ledger(name)[0], json={"result": "built"})

    assert tight.api.ended(turn)["answer"] == "Done."
    assert model_view(script.requests[1].results) == ["paid 5", "lit", "built"]
