"""What stays on record of a request, an edit and a decision."""

from tests.batches import steps as batches

from .steps import refusal, request_calls, settle


def call_events(api, turn, count):
    """The first so many."""
    found = []
    for event in api.events(turn):
        found += [event] if event.type == "call" else []
        if len(found) == count:
            return found
    raise AssertionError(f"the log ended after {found}")


def test_an_edit_keeps_the_request_and_the_earlier_event_and_names_who_decided(cluster, api, name):
    asked, edited = {"name": name, "amount": 500}, {"name": name, "amount": 5}
    turn, _ = request_calls(cluster, ("pay", asked))
    [call] = api.calls_reach(turn, "needs_approval")["calls"]
    [waiting] = call_events(api, turn, 1)
    assert waiting.data["call"] == call == api.read(f"/v1/calls/{call['id']}")
    assert (call["requested_arguments"], call["decision"]) == (asked, None)

    settle(api, call, "approve", arguments=edited, by='Ann "A" <ann>', reason="Too much.").raise_for_status()
    settle(api, call, "approve", arguments=edited, by="A latecomer").raise_for_status()
    [ended] = api.ended(turn)["calls"]

    assert (ended["arguments"], ended["requested_arguments"]) == (edited, asked)
    assert call["created_at"] <= ended["decision"].pop("at") <= ended["ended_at"]
    assert ended["decision"] == {"approved": True, "by": 'Ann "A" <ann>', "reason": "Too much."}
    first, queued = call_events(api, turn, 2)
    assert (first, queued.data["call"]["arguments"]) == (waiting, edited)


def test_the_request_is_kept_as_the_model_sent_it_when_its_values_are_coerced(cluster, api, name):
    turn, _ = request_calls(cluster, ("pay", {"name": name, "amount": "7"}))
    [call] = api.calls_reach(turn, "needs_approval")["calls"]

    assert (call["arguments"]["amount"], call["requested_arguments"]["amount"]) == (7, "7")


def test_a_link_decides_as_the_user_and_is_not_shown_who_decided(cluster, api, name):
    turn, _ = request_calls(cluster, *[("pay_as_user", {"name": name, "amount": amount}) for amount in (1, 2)])
    first, second = api.calls_reach(turn, "needs_approval", "needs_approval")["calls"]
    link = turn["links"]["call"].format(call_id=first["id"], action="deny")

    assert refusal(api.post(link, json={"by": "The manager"})) == (422, "invalid_request")
    assert "decision" not in api.post(link, json={"reason": "No."}).json()
    settle(api, second, "approve")

    decisions = [call["decision"] for call in api.ended(turn)["calls"]]
    assert [(each["approved"], each["by"], each["reason"]) for each in decisions] == [
        (False, "user", "No."),
        (True, "operator", None),
    ]
    assert refusal(api.get(link.replace("/deny", ""))) == (403, "link_out_of_scope")


def test_a_batch_row_keeps_its_request_and_decision_and_is_read_by_its_call_id(cluster, api, name):
    rows = [{"name": name, "amount": amount} for amount in (500, 1)]
    batch = batches.start(api, "pay_if_small", rows)
    batches.counts_reach(api, batch, needs_approval=1, succeeded=1)
    [call] = batches.results(api, batch, status="needs_approval")
    settle(api, call, "approve", arguments=rows[0] | {"amount": 400}, by="Ann\nSmith").raise_for_status()
    batches.ended(api, batch)

    edited, plain = batches.results(api, batch)
    assert (edited["arguments"]["amount"], edited["requested_arguments"]) == (400, rows[0])
    assert (edited["decision"]["by"], plain["decision"]) == ("Ann\nSmith", None)
    for row in (edited, plain):
        read = api.read(f"/v1/calls/{row['id']}")
        assert all(read[field] == row[field] for field in ("arguments", "requested_arguments", "decision", "result"))
    for missing in (plain["id"] + "0", plain["id"] + "_2", plain["id"] + "9" * 30, "call_1_1", batch["id"]):
        assert refusal(api.get(f"/v1/calls/{missing}")) == (404, "not_found")
