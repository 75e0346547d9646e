import threading

import psutil

from offpath.testing import Ask, Fail, Say
from tests.harness import wait_until

from .steps import TORCH, cancel, endings, model_view, next_prompt, refusal, request_calls, settle


def test_a_cancel_stops_every_kind_of_call_and_keeps_finished_results(cluster, api, name):
    coroutine, thread, process = (f"{name}-{kind}" for kind in ("coroutine", "thread", "process"))
    turn, _ = request_calls(
        cluster,
        ("hold", {"gate": coroutine}),
        ("hold_thread", {"gate": thread}),
        ("add", {"a": 1, "b": 2}),
        ("spin", {"name": process}),
        ("pay", {"name": name, "amount": 5}),
        ("torch", {"on": True}),
        conversation_id=name,
        client_tools=[TORCH],
    )
    api.calls_reach(turn, "running", "running", "succeeded", "running", "needs_approval", "needs_result")
    wait_until(lambda: all(map(cluster.ledger, (coroutine, thread, process))))

    cancelled = cancel(api, turn)

    assert (cancelled["status"], cancelled["calls"][2]["result"]) == ("cancelled", 3)
    wait_until(lambda: cluster.ledger(coroutine) == cluster.ledger(thread) == ["start", "cancelled"])
    wait_until(lambda: not psutil.pid_exists(int(cluster.ledger(process)[0])))
    shown = next_prompt(cluster, name).results
    assert model_view(shown) == ["cancelled", "cancelled", 3, "cancelled", "cancelled", "cancelled"]
    assert "may have had an effect" in shown[0]["error"]["message"]
    assert "before it ran" in shown[4]["error"]["message"]
    assert cancel(api, turn)["version"] == cancelled["version"]


def test_what_a_thread_returns_after_a_cancel_is_recorded_and_changes_nothing(cluster, api, name):
    turn, _ = request_calls(cluster, ("hold_thread", {"gate": name}), conversation_id=name)
    wait_until(lambda: cluster.ledger(name))
    cancelled = cancel(api, turn)

    def read_late():
        latest = api.read(f"/v1/turns/{turn['id']}")
        return latest["calls"][0]["late_outcome"] and latest

    late = wait_until(read_late)
    assert late["calls"] == [cancelled["calls"][0] | {"late_outcome": {"result": name, "error": None}}]
    assert (late["status"], late["version"]) == ("cancelled", cancelled["version"])
    assert model_view(next_prompt(cluster, name).all_results) == ["cancelled"]


def test_calls_that_the_model_requests_after_a_cancel_never_run(cluster, api, name):
    release = threading.Event()
    message, script = cluster.script(Ask(("hold", {"gate": name}), hold=release))
    turn = api.send_turn(message, conversation_id=name)
    wait_until(lambda: script.requests)

    cancel(api, turn)
    release.set()

    prompt = next_prompt(cluster, name)
    assert (prompt.user_texts[0], prompt.all_results, cluster.ledger(name)) == (message, [], [])
    assert api.ended(turn)["calls"] == []


def test_the_model_learns_that_a_request_it_knew_as_pending_was_cancelled(cluster, api, name):
    turn, _ = request_calls(cluster, ("pay", {"name": name, "amount": 5}), conversation_id=name)
    api.calls_reach(turn, "needs_approval")
    [pending] = model_view(next_prompt(cluster, name).results)

    cancel(api, turn)

    assert model_view(next_prompt(cluster, name).all_results) == [pending, "cancelled"]


def test_a_cancel_leaves_an_ended_turn_as_it_is(cluster, api):
    turn = api.run_turn(cluster.script(Say("Hello."))[0])

    assert (cancel(api, turn)["status"], cancel(api, turn)["answer"]) == ("completed", "Hello.")


def busy_turn(cluster, name):
    turn, _ = request_calls(cluster, ("hold", {"gate": name}), conversation_id=name)
    return cluster.api.calls_reach(turn, "running")


def test_a_turn_cancelled_in_line_never_reaches_the_model(cluster, api, name):
    busy_turn(cluster, name)
    cancel(api, api.send_turn("Never mind.", conversation_id=name))
    cluster.open_gate(name)

    assert "Never mind." not in next_prompt(cluster, name).user_texts


def test_merge_makes_one_turn_of_waiting_messages_that_have_the_same_options(cluster, api, name):
    busy = busy_turn(cluster, name)
    (first, merged_script), (other, _) = cluster.script(Say("Both.")), cluster.script(Say("Other."))
    merging = {"conversation_id": name, "if_busy": "merge"}

    turns = [api.send_turn(first, **merging)]
    turns += [api.send_turn("And more.", {"Idempotency-Key": name}, **merging) for _ in range(2)]
    apart = api.send_turn(other, vars={"user_id": 2}, **merging)
    cluster.open_gate(name)

    assert {turn["id"] for turn in turns} == {turns[0]["id"]} != {busy["id"]}
    assert (api.ended(turns[0])["message"], api.ended(apart)["answer"]) == (f"{first}\nAnd more.", "Other.")
    assert merged_script.requests[0].user_texts[1:] == [first, "And more."]


def test_reject_refuses_a_message_while_a_turn_works_but_not_while_it_only_waits(cluster, api, name):
    turn, _ = request_calls(cluster, ("hold", {"gate": name}), ("defer", {"name": f"{name}-url"}), conversation_id=name)
    api.calls_reach(turn, "running", "needs_result")
    body = {"message": cluster.script(Say("Hello."))[0], "conversation_id": name, "if_busy": "reject"}

    assert refusal(api.post("/v1/turns", json=body)) == (409, "conversation_busy")
    cluster.open_gate(name)
    api.calls_reach(turn, "succeeded", "needs_result")

    assert api.run_turn(**body)["sequence"] == 2


def test_interrupt_cancels_what_works_or_stands_in_line_and_spares_what_only_waits(cluster, api, name):
    waiting, _ = request_calls(cluster, ("pay", {"name": f"{name}-paid", "amount": 5}), conversation_id=name)
    [payment] = api.calls_reach(waiting, "needs_approval")["calls"]
    busy, in_line = busy_turn(cluster, name), api.send_turn("In line.", conversation_id=name)
    message, script = cluster.script(Say("Instead."))

    assert api.run_turn(message, conversation_id=name, if_busy="interrupt")["answer"] == "Instead."

    assert [api.ended(turn)["error"]["code"] for turn in (busy, in_line)] == ["interrupted", "interrupted"]
    assert script.requests[0].user_texts[-2:] == ["In line.", message]
    settle(api, payment, "approve")
    assert endings(api.ended(waiting)) == ["succeeded"]


def test_a_message_that_the_provider_refuses_does_not_outlive_its_cancelled_turn(cluster, api, name):
    api.post(f"/v1/conversations/{name}/messages", json={"messages": [{"role": "user", "content": "Brought in."}]})
    corrupt, script = cluster.script(Say("Never sent.", hold=threading.Event()))
    api.send_turn(corrupt, conversation_id=name)
    wait_until(lambda: script.requests)

    refused = api.run_turn(cluster.script(Fail(400))[0], conversation_id=name, if_busy="interrupt")

    brought_in, note, _ = next_prompt(cluster, name).user_texts
    assert (refused["error"]["code"], brought_in) == ("model_bad_request", "Brought in.")
    assert "left out" in note


def test_a_cancelled_turns_results_are_withheld_once_the_provider_has_refused_them_twice(cluster, api, name):
    turn, _ = request_calls(cluster, ("echo", {"value": "Blocked."}), ("hold", {"gate": name}), conversation_id=name)
    api.calls_reach(turn, "succeeded", "running")
    cancel(api, turn)

    for _ in range(2):
        message, script = cluster.script(Fail(400))
        assert api.run_turn(message, conversation_id=name)["status"] == "failed"
        assert model_view(script.requests[0].results) == ["Blocked.", "cancelled"]

    assert ["could not be shown" in output for output in model_view(next_prompt(cluster, name).results)] == [True, True]


def test_a_full_line_refuses_all_but_an_interruption(cluster, api, name):
    busy_turn(cluster, name)
    in_line = [api.send_turn("In line.", conversation_id=name) for _ in range(100)]

    response = api.post("/v1/turns", json={"message": "One more.", "conversation_id": name})

    assert refusal(response) == (429, "conversation_full")
    assert api.run_turn(cluster.script(Say("Hi."))[0], conversation_id=name, if_busy="interrupt")["answer"] == "Hi."
    assert api.ended(in_line[-1])["status"] == "cancelled"
