"""Calls that are invented, refused by the operator, or going nowhere."""

import pytest

from offpath.testing import Ask, Say

from .steps import endings, model_view, next_prompt, request_calls, settle


def ticket(number):
    return "open_ticket", {"number": number}


@pytest.mark.parametrize(
    ("typed", "ending"),
    [("№4821", "succeeded"), ("ticket 4,821.", "succeeded"), ("48210", "ungrounded"), ("my ticket", "ungrounded")],
)
def test_a_grounded_value_must_be_a_whole_token_of_what_the_user_wrote(cluster, typed, ending):
    marker, script = cluster.script(Ask(ticket(4821)), Say("Done."))

    assert endings(cluster.api.run_turn(f"{marker} Open {typed}")) == [ending]
    assert ending == "succeeded" or "ask the user" in script.requests[1].results[0]["error"]["message"]


def test_a_result_grounds_a_value_but_the_models_words_and_errors_do_not(cluster):
    marker, _ = cluster.script(
        Ask(ticket(700), ticket(701), ("fail", {"how": "tool_error", "text": "Try 800."}), text="Perhaps 900."),
        Ask(ticket(701), ticket(800), ticket(900)),
        Say("Done."),
    )

    turn = cluster.api.run_turn(f"{marker} Open 700", system="The last ticket was 900.")

    assert endings(turn) == ["succeeded", "ungrounded", "tool_error", "succeeded", "ungrounded", "ungrounded"]


def test_a_value_is_grounded_by_history_that_the_model_is_no_longer_shown(tight, name):
    messages = [{"role": "user", "content": text} for text in ["My ticket is 4821.", *["Chatter. " * 20] * 130]]
    tight.api.post(f"/v1/conversations/{name}/messages", json={"messages": messages})

    turn, script = request_calls(tight, ticket(4821), ticket(4820), conversation_id=name)

    assert endings(tight.api.ended(turn)) == ["succeeded", "ungrounded"]
    assert "My ticket is 4821." not in script.requests[0].user_texts


def test_a_hook_refuses_a_call_before_anyone_is_asked_to_approve_it(cluster, api, name):
    turn, script = request_calls(cluster, ("pay", {"name": name, "amount": 13}))

    assert (endings(api.ended(turn)), cluster.ledger(name)) == (["refused"], [])
    assert script.requests[1].results[0]["error"]["message"] == "Thirteen is not allowed."


def test_a_call_that_keeps_failing_ends_the_turns_tool_use(cluster, api, name):
    failing = Ask(("flaky_once_only", {"name": name, "failures": 9}))
    respelt = Ask(("flaky_once_only", {"failures": "9", "name": name}))
    message, script = cluster.script(failing, failing, respelt, Say("It is broken."))

    turn = api.run_turn(message, conversation_id=name)

    assert (endings(turn), len(cluster.ledger(name))) == (["tool_exception", "tool_exception", "repeated_call"], 2)
    assert [request.answer_now for request in script.requests] == [False, False, False, True]
    assert not next_prompt(cluster, name).answer_now


def test_a_call_that_keeps_succeeding_is_not_stopped(cluster):
    message, _ = cluster.script(*[Ask(("add", {"a": 1, "b": 2}))] * 4, Say("Done."))

    assert endings(cluster.api.run_turn(message)) == ["succeeded"] * 4


def test_an_interrupted_call_is_not_run_again_until_a_new_turn(cluster, api, name):
    call = "defer", {"name": name, "timeout": 0.01}
    message, _ = cluster.script(Ask(call), Ask(call), Say("It may have worked."))

    assert endings(api.run_turn(message, conversation_id=name)) == ["expired", "repeated_call"]
    assert len(cluster.ledger(name)) == 1
    assert endings(api.ended(request_calls(cluster, call, conversation_id=name)[0])) == ["expired"]


def test_a_turn_fails_at_its_deadline_but_waiting_for_someone_does_not_count(tight, name):
    waiting, _ = request_calls(tight, ("pay", {"name": f"{name}-paid", "amount": 5}))
    [payment] = tight.api.calls_reach(waiting, "needs_approval")["calls"]
    assert tight.store.zscore("offpath:timers", f"deadline {waiting['id']}") is None
    message, _ = tight.script(Ask(("hold", {"gate": name})))

    turn = tight.hasty_api.run_turn(message, conversation_id=name)

    assert (turn["status"], turn["error"]["code"]) == ("failed", "turn_timeout")
    assert model_view(next_prompt(tight, name).all_results) == endings(turn)
    settle(tight.api, payment, "approve")
    assert tight.api.ended(waiting)["answer"] == "Done."
