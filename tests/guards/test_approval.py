from concurrent.futures import ThreadPoolExecutor

from offpath.testing import Ask, Say

from .steps import cancel, endings, model_view, next_prompt, refusal, request_calls, settle


def payments(name, *amounts, tool="pay"):
    return [(tool, {"name": name, "amount": amount}) for amount in amounts]


def test_parallel_approvals_are_settled_by_id_in_any_order_while_a_sibling_runs(cluster, api, receiver, name):
    turn, script = request_calls(
        cluster, *payments(name, 1, 2, 3), ("hold", {"gate": f"{name}-gate"}), webhook_url=receiver.url
    )
    waiting = api.calls_reach(turn, "needs_approval", "needs_approval", "needs_approval", "running")
    first, second, third, _ = waiting["calls"]
    announced = receiver.wait_for("turn.needs_input").json["data"]
    assert (waiting["status"], cluster.ledger(name)) == ("needs_input", [])
    assert [call["id"] for call in announced["calls"]] == [call["id"] for call in waiting["calls"]]
    assert all(call["expires_at"] > call["created_at"] for call in announced["calls"][:3])

    settle(api, third, "approve")
    api.calls_reach(turn, "needs_approval", "needs_approval", "succeeded", "running")
    settle(api, first, "deny", reason="Too early.")
    settle(api, second, "approve", arguments={"name": name, "amount": 20})
    assert api.calls_reach(turn, "rejected", "succeeded", "succeeded", "running")["status"] == "looking_it_up"
    cluster.open_gate(f"{name}-gate")

    assert api.ended(turn)["calls"][1]["arguments"]["amount"] == 20
    denied, edited, approved, _ = script.requests[1].results
    assert denied["error"]["code"] == "denied" and "Too early." in denied["error"]["message"]
    assert (edited["output"]["arguments"]["amount"], edited["output"]["result"]) == (20, "paid 20")
    assert (approved, cluster.ledger(name)) == ({"output": "paid 3"}, ["3", "20"])


def test_of_racing_decisions_one_wins_and_only_its_repeats_are_accepted(cluster, api, name):
    turn, _ = request_calls(cluster, *payments(name, 5))
    [call] = api.calls_reach(turn, "needs_approval")["calls"]
    actions = ["approve", "deny"] * 6

    with ThreadPoolExecutor(len(actions)) as threads:
        answers = set(threads.map(lambda action: (action, settle(api, call, action).status_code), actions))

    won, lost = ("approve", "deny") if endings(api.ended(turn)) == ["succeeded"] else ("deny", "approve")
    assert answers == {(won, 200), (lost, 409)}
    assert cluster.ledger(name) == (["5"] if won == "approve" else [])
    assert settle(api, call, won).status_code == 200
    assert refusal(settle(api, call, "approve", arguments={"name": name, "amount": 6})) == (409, "call_not_waiting")


def test_edited_arguments_are_checked_again_and_the_model_is_told_of_them(cluster, api, name):
    turn, script = request_calls(cluster, *payments(name, 5))
    [call] = api.calls_reach(turn, "needs_approval")["calls"]

    invalid = settle(api, call, "approve", arguments={"name": name, "amount": "plenty"})
    assert refusal(invalid) == (422, "invalid_arguments")
    assert invalid.json()["errors"][0]["field"] == "arguments.amount"
    assert settle(api, call, "approve", arguments={"name": name, "amount": 13}).status_code == 200

    assert (endings(api.ended(turn)), cluster.ledger(name)) == (["refused"], [])
    assert script.requests[1].results[0]["error"]["message"].endswith('"amount":13}')


def test_a_result_cannot_stand_in_for_an_approval(cluster, api, name):
    turn, _ = request_calls(cluster, *payments(name, 5))
    [call] = api.calls_reach(turn, "needs_approval")["calls"]

    assert refusal(settle(api, call, "result", result="paid")) == (409, "call_not_waiting")
    assert endings(cancel(api, turn)) == ["cancelled"]
    assert refusal(settle(api, call, "approve")) == (409, "call_not_waiting")


def test_a_predicate_is_given_the_validated_arguments(cluster, api, name):
    turn, _ = request_calls(cluster, *payments(name, 100, "101", tool="pay_if_small"))

    api.calls_reach(turn, "succeeded", "needs_approval")
    assert cluster.ledger(name) == ["100"]


def test_the_model_is_told_when_nobody_approves_in_time(cluster, api, name):
    turn, script = request_calls(cluster, *payments(name, 5, tool="pay_soon"))

    [call] = api.ended(turn)["calls"]
    assert (call["status"], model_view(script.requests[1].results)) == ("rejected", ["expired"])
    assert (settle(api, call, "approve").status_code, cluster.ledger(name)) == (409, [])


def test_later_turns_run_while_one_waits_and_it_then_takes_its_place_in_line(cluster, api, name):
    message, script = cluster.script(Ask(*payments(name, 5), ("add", {"a": 1, "b": 2})), Say("Paid."))
    waiting = api.send_turn(message, conversation_id=name)
    call = api.calls_reach(waiting, "needs_approval", "succeeded")["calls"][0]

    pending, added = model_view(next_prompt(cluster, name).results)
    assert (pending["status"], added) == ("pending", 3)
    busy, _ = request_calls(cluster, ("hold", {"gate": f"{name}-gate"}), conversation_id=name)
    api.calls_reach(busy, "running")
    settle(api, call, "approve")
    assert api.calls_reach(waiting, "succeeded", "succeeded")["status"] == "looking_it_up"
    cluster.open_gate(f"{name}-gate")

    assert api.ended(waiting)["answer"] == "Paid."
    assert model_view(script.requests[1].all_results) == [pending, 3, f"{name}-gate", "paid 5", 3]
    assert model_view(next_prompt(cluster, name).all_results)[-2:] == ["paid 5", 3]


def test_an_edited_call_that_was_interrupted_is_not_run_again(cluster, api, name):
    asks = [Ask(("hold_if_approved", {"gate": gate})) for gate in ("risky", name)]
    turn = api.calls_reach(api.send_turn(cluster.script(*asks, Say("Unsure."))[0]), "needs_approval")
    too_large = settle(api, turn["calls"][0], "approve", arguments={"gate": "x" * 60_000})
    assert refusal(too_large) == (422, "invalid_request")
    settle(api, turn["calls"][0], "approve", arguments={"gate": name})

    assert endings(api.ended(turn)) == ["timeout", "repeated_call"]
    assert cluster.ledger(name).count("start") == 1
