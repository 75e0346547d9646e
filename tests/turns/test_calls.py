import pytest

from offpath.testing import Ask, Say
from tests.harness import wait_until


def run_calls(cluster, *calls, **fields):
    """The calls' records, and what the model was told of them."""
    message, script = cluster.script(Ask(*calls), Say("Done."))
    turn = cluster.api.run_turn(message, **fields)
    assert turn["status"] == "completed", turn
    return turn["calls"], script.requests[1].results


def test_results_keep_their_json_exactly(cluster):
    value = {"empty": [], "none": {}, "big": 2**70, "text": 'a "b" \\ / \n\u0000 😀', "null": None, "float": 0.1}
    [call], [model_view] = run_calls(cluster, ("echo", {"value": value}))
    assert call["arguments"]["value"] == call["result"] == model_view["output"] == value


def test_a_tool_is_told_the_trusted_values_and_the_model_is_not(cluster, name):
    message, script = cluster.script(Ask(("show_context", {})), Say("Done."))
    turn = cluster.api.run_turn(message, conversation_id=name, vars={"user_id": "u-secret"})
    [call] = turn["calls"]
    assert call["result"] == {
        "call_id": call["id"],
        "turn_id": turn["id"],
        "conversation_id": name,
        "batch_id": None,
        "tenant": "default",
        "vars": {"user_id": "u-secret"},
        "attempt": 1,
    }
    assert "u-secret" not in str(script.requests[0].body)


@pytest.mark.parametrize(
    ("request_", "code", "advice"),
    [
        (("sum", {}), "unknown_tool", "'sum'"),
        (("batch_only", {"value": "x"}), "unknown_tool", "'batch_only'"),
        (("add", {"a": 1}), "invalid_arguments", "b:"),
        (("add", {"a": 1, "b": "two"}), "invalid_arguments", "b:"),
        (("add", {"a": 1, "b": 2, "c": 3}), "invalid_arguments", "c:"),
        (("show_context", {"ctx": {"vars": {}}}), "invalid_arguments", "ctx:"),
    ],
)
def test_a_bad_request_is_rejected_and_its_sibling_runs(cluster, request_, code, advice):
    (bad, good), (model_view, _) = run_calls(cluster, request_, ("echo", {"value": 1}))
    assert (bad["status"], bad["attempts"], good["status"]) == ("rejected", 0, "succeeded")
    assert model_view["error"] == bad["error"]
    assert bad["error"]["code"] == code
    assert advice in bad["error"]["message"]


def test_a_tool_outside_the_turns_list_is_neither_shown_nor_run(cluster):
    message, script = cluster.script(Ask(("add", {"a": 1, "b": 2})), Say("Done."))
    [call] = cluster.api.run_turn(message, tools=["echo"])["calls"]
    assert script.requests[0].tools == ["echo"]
    assert call["status"] == "rejected"
    assert "The tools are: echo." in call["error"]["message"]


@pytest.mark.parametrize("how", ["tool_error", "returned"])
def test_the_model_sees_a_tools_own_error(cluster, how):
    [call], [model_view] = run_calls(cluster, ("fail", {"how": how, "text": "Out of stock."}))
    assert call["status"] == "failed"
    assert call["error"] == model_view["error"] == {"code": "tool_error", "message": "Out of stock."}


@pytest.mark.parametrize("how", ["exception", "exit", "exit_in_task"])
def test_an_exceptions_message_reaches_only_the_calls_record(cluster, name, how):
    (call, sibling), (model_view, _) = run_calls(
        cluster, ("fail", {"how": how, "text": name}), ("add", {"a": 1, "b": 2})
    )
    assert (call["status"], call["error"]["code"], sibling["result"]) == ("failed", "tool_exception", 3)
    assert name in call["error"]["message"]
    assert name not in str(model_view)
    assert name not in cluster.logs
    [line] = [line for line in cluster.logs.splitlines() if call["id"] in line]
    assert call["error"]["message"].partition(":")[0] in line
    assert "tools.py" in line


@pytest.mark.parametrize(
    ("tool", "failures", "status", "attempts"),
    [
        ("flaky_idempotent", 1, "succeeded", 2),
        ("flaky_idempotent", 9, "failed", 3),
        ("flaky_once_only", 1, "failed", 1),
        ("flaky_asking", 3, "succeeded", 4),
        ("flaky_asking", 9, "failed", 4),
    ],
)
def test_only_an_idempotent_tool_or_one_that_asks_runs_again(cluster, name, tool, failures, status, attempts):
    [call], _ = run_calls(cluster, (tool, {"name": name, "failures": failures}))
    assert (call["status"], call["attempts"]) == (status, attempts)
    assert cluster.ledger(name) == [call["id"]] * attempts


def test_a_timeout_stops_the_tool_and_leaves_the_outcome_unknown(cluster, name):
    [call], [model_view] = run_calls(cluster, ("hold_briefly", {"gate": name}))
    assert (call["status"], call["error"]["code"]) == ("interrupted", "timeout")
    assert "unknown" in model_view["error"]["message"]
    wait_until(lambda: cluster.ledger(name) == ["start", "cancelled"])


def test_an_idempotent_tool_that_times_out_is_retried_and_then_fails(cluster, name):
    [call], _ = run_calls(cluster, ("hold_briefly_idempotent", {"gate": name}))
    assert (call["status"], call["error"]["code"], call["attempts"]) == ("failed", "timeout", 2)


def test_a_tool_sets_the_status_line_while_it_runs(cluster, api, name):
    message, _ = cluster.script(Ask(("hold_with_status", {"gate": name})), Say("Done."))
    turn = api.calls_reach(api.send_turn(message), "running")
    assert turn["status_text"] == f"Waiting at {name}…"
    cluster.open_gate(name)
    assert api.ended(turn)["status_text"] == "Done."


def test_at_the_step_cap_the_model_must_answer(cluster):
    def keep_asking(request):
        return Say("Enough.") if request.answer_now else Ask(("echo", {"value": len(request.all_results)}))

    message, script = cluster.script(*[keep_asking] * 20)
    turn = cluster.api.run_turn(message)
    assert (turn["answer"], len(turn["calls"]), len(script.requests)) == ("Enough.", 9, 10)


def test_a_model_that_will_not_answer_fails_the_turn_and_runs_nothing_more(cluster, name):
    message, _ = cluster.script(*[Ask(("echo", {"value": n})) for n in range(11)])
    turn = cluster.api.run_turn(message, conversation_id=name)
    assert (turn["status"], turn["error"]["code"]) == ("failed", "step_limit")
    assert [call["status"] for call in turn["calls"]] == ["succeeded"] * 9 + ["rejected"]
    assert cluster.api.run_turn(cluster.script(Say("Hi."))[0], conversation_id=name)["answer"] == "Hi."


def test_calls_past_the_cap_are_rejected(cluster):
    message, script = cluster.script(Ask(*[("echo", {"value": n}) for n in range(202)]), Say("Done."))
    calls = cluster.api.run_turn(message)["calls"]
    assert [call["result"] for call in calls[:200]] == list(range(200))
    assert [call["error"]["code"] for call in calls[200:]] == ["call_limit"] * 2
    assert script.requests[1].answer_now


def test_past_a_total_a_turn_keeps_large_results_only_as_the_model_saw_them(cluster, name):
    calls, model_view = run_calls(cluster, *[("make_text", {"size": 4_000_000})] * 7, conversation_id=name)
    whole = [call for call in calls if call["result"] == "x" * 4_000_000]
    assert len(whole) == 5
    assert [call["result"] for call in calls if call not in whole] == [model_view[0]["output"]] * 2
    assert model_view[0]["output"]["truncated"]
    cluster.api.delete(f"/v1/conversations/{name}")
