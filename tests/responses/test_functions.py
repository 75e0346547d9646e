from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from offpath.testing import Ask, Say

from .support import LOCATE, ended, history, outputs_for, refusal

TWO_CALLS = Ask(("locate", {"who": "Ada"}), ("locate", {"who": "Bo"}))


def test_only_the_clients_valid_calls_are_shown_and_their_outputs_go_on_with_the_turn(cluster, client):
    message, script = cluster.script(
        Ask(("add", {"a": 1, "b": 2}), ("locate", {"who": "Åsa"}), ("locate", {"who": [5]})), Say("In Oslo.")
    )

    first = client.responses.create(input=message, tools=[LOCATE])
    second = client.responses.create(previous_response_id=first.id, input=outputs_for(first), tools=[LOCATE])

    [call] = first.output
    assert (first.status, call.type, call.arguments) == ("completed", "function_call", '{"who":"Åsa"}')
    assert (second.output_text, second.previous_response_id, second.turn_id) == ("In Oslo.", first.id, first.turn_id)
    added, located, rejected = script.requests[1].results
    assert (added, located, rejected["error"]["code"]) == ({"output": 3}, {"output": "Oslo"}, "invalid_arguments")


def test_earlier_responses_never_change(cluster, client):
    message, _ = cluster.script(TWO_CALLS, Ask(("add", {"a": 1, "b": 2})), TWO_CALLS, Say("Done."))

    responses = [client.responses.create(input=message, tools=[LOCATE], metadata={"round": "0"})]
    for number in "12":
        assert client.responses.cancel(responses[-1].id) == responses[-1]
        given = outputs_for(responses[-1])
        responses.append(client.responses.create(input=given, tools=[LOCATE], metadata={"round": number}))

    assert [client.responses.retrieve(response.id) for response in responses] == responses
    assert [(r.metadata["round"], r.usage.total_tokens) for r in responses] == [("0", 15), ("1", 30), ("2", 15)]
    assert [r.previous_response_id for r in responses] == [None, responses[0].id, responses[1].id]


def test_a_call_beside_one_that_needs_approval_is_shown_and_the_next_response_waits(cluster, client, api, name):
    message, _ = cluster.script(Ask(("pay", {"name": name, "amount": 5}), ("locate", {"who": "a"})), Say("Paid."))
    first = client.responses.create(input=message, tools=[LOCATE])

    second = client.responses.create(input=outputs_for(first), background=True)
    turn = api.read(f"/v1/turns/{first.turn_id}")
    api.post(f"/v1/calls/{turn['calls'][0]['id']}/approve")

    assert (second.status, turn["status"]) == ("in_progress", "needs_input")
    assert ended(client, second).output_text == "Paid."


def test_outputs_bring_their_own_instructions_and_tools_but_gain_no_server_tool(cluster, client):
    message, script = cluster.script(TWO_CALLS, Say("Done."))
    first = client.responses.create(
        input=message, instructions="First.", tools=[LOCATE], extra_body={"server_tools": ["add"], "vars": {"id": 1}}
    )

    assert refusal(client, input=outputs_for(first), extra_body={"vars": {"id": 2}}).param == "vars"
    given = [*outputs_for(first), {"role": "developer", "content": "Also."}]
    client.responses.create(input=given, instructions="Second.", tools=[LOCATE | {"name": "track"}])

    offers = [(request.system, request.tools) for request in script.requests]
    assert offers == [("First.", ["add", "locate"]), ("Second.\n\nAlso.", ["add", "track"])]


@pytest.mark.parametrize("dump", [lambda item: item, lambda item: item.model_dump()], ids=["objects", "dumped"])
def test_a_client_that_resends_everything_goes_on_with_the_same_turn(cluster, client, dump):
    message, script = cluster.script(Ask(("add", {"a": 1, "b": 2})), TWO_CALLS, TWO_CALLS, Say("Done."), Say("Bye."))
    items = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": message}]

    turn_ids = set()
    while (response := client.responses.create(input=items, tools=[LOCATE])).output_text != "Done.":
        items += [*map(dump, response.output), *outputs_for(response)]
        turn_ids.add(response.turn_id)
    items += [*map(dump, response.output), {"role": "user", "content": "Thanks."}]

    assert turn_ids == {response.turn_id}
    assert script.requests[3].all_results == [{"output": 3}, *[{"output": "Oslo"}] * 4]
    assert client.responses.create(input=items, tools=[LOCATE]).output_text == "Bye."
    assert history(script.requests[4])[-2:] == [("model", "Done."), ("user", "Thanks.")]
    assert {request.system for request in script.requests} == {"Be brief."}


def test_outputs_that_do_not_fit_are_refused_and_settle_nothing(cluster, client):
    message, script = cluster.script(TWO_CALLS, Say("Done."))
    first = client.responses.create(input=message, tools=[LOCATE])
    one, two = outputs_for(first, "Wrong")
    more = {"role": "user", "content": "And?"}

    for given, param in [
        ([one], "input"),
        ([more], "input"),
        ([one, one, two], "input[1].call_id"),
        ([one, two, one | {"call_id": "other"}], "input[2].call_id"),
        ([one | {"call_id": "other"}, one, two], "input[0].call_id"),
        ([one, two, more], "input[2]"),
        ([more, one, two], "input[0]"),
    ]:
        assert refusal(client, previous_response_id=first.id, input=given).param == param

    client.responses.create(previous_response_id=first.id, input=outputs_for(first)[::-1])
    assert script.requests[1].results == [{"output": "Oslo"}] * 2


def test_of_racing_outputs_one_set_wins_whole_and_may_be_repeated(cluster, client):
    message, script = cluster.script(TWO_CALLS, Say("Done."))
    first = client.responses.create(input=message, tools=[LOCATE])

    def give(output):
        try:
            return client.responses.create(previous_response_id=first.id, input=outputs_for(first, output))
        except openai.ConflictError as error:
            assert (error.param, error.response.headers["x-should-retry"]) == ("previous_response_id", "false")

    with ThreadPoolExecutor() as pool:
        [(output, response)] = [pair for pair in zip("abcd", pool.map(give, "abcd"), strict=True) if pair[1]]

    assert script.requests[1].results == [{"output": output}] * 2
    assert give(output) == response


def test_the_next_response_exists_only_once_the_calls_are_settled_by_any_route(cluster, client, api):
    message, _ = cluster.script(Ask(("locate", {"who": "a"})), Say("Done."))
    first = client.responses.create(input=message, tools=[LOCATE])
    next_id = first.id[:-1] + "1"

    assert api.get(f"/v1/responses/{next_id}").status_code == 404
    api.post(f"/v1/calls/{first.output[0].call_id}/result", json={"result": "Oslo"})

    assert ended(client, client.responses.retrieve(next_id)).output_text == "Done."
    assert next_id in refusal(client, openai.ConflictError, input=outputs_for(first)).message


def test_tool_choice_none_offers_no_tool(cluster, client):
    message, script = cluster.script(Say("No."))

    client.responses.create(input=message, tools=[LOCATE], tool_choice="none")

    assert script.requests[0].tools == []
