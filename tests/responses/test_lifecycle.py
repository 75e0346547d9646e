import threading

import openai
import pytest

from offpath.testing import Ask, Fail, Say
from tests.harness import wait_until

from .support import LOCATE, ended, outputs_for, refusal, sdk_client


def test_a_background_response_returns_at_once_and_ends_with_only_the_answer(cluster, client, name):
    message, script = cluster.script(Ask(("hold_with_status", {"gate": name}), text="One moment."), Say("Found it."))

    response = client.responses.create(
        model="any", input=message, instructions="Be brief.", metadata={"chat": "7"}, background=True
    )
    wait_until(lambda: cluster.ledger(name))
    waiting = client.responses.retrieve(response.id)
    cluster.open_gate(name)
    final = ended(client, response)

    assert (response.status, response.output) == ("in_progress", [])
    assert (waiting.status, waiting.output, waiting.status_text) == ("in_progress", [], f"Waiting at {name}…")
    assert (final.status, final.output_text, len(final.output)) == ("completed", "Found it.", 1)
    assert (final.model, final.instructions, final.metadata) == ("gemini:stand-in", "Be brief.", {"chat": "7"})
    assert (final.usage.input_tokens, final.usage.output_tokens, final.usage.total_tokens) == (20, 10, 30)
    assert script.requests[0].system == "Be brief."


def test_without_background_the_call_waits_and_tools_get_the_vars(cluster, client):
    message, script = cluster.script(Ask(("show_context", {})), Say("Hello."))

    response = client.responses.create(input=message, extra_body={"vars": {"id": 7}, "server_tools": ["show_context"]})

    assert response.output_text == "Hello."
    assert script.requests[0].tools == ["show_context"]
    assert script.requests[1].results[0]["output"]["vars"] == {"id": 7}


def test_cancelling_stops_the_running_tool(cluster, client, name):
    message, _ = cluster.script(Ask(("hold", {"gate": name})))
    response = client.responses.create(input=message, background=True)
    wait_until(lambda: cluster.ledger(name))

    cancelled = client.responses.cancel(response.id)

    assert cancelled.status == "cancelled"
    assert client.responses.cancel(response.id) == cancelled
    wait_until(lambda: cluster.ledger(name) == ["start", "cancelled"])


def test_a_response_stays_in_progress_until_an_operator_approves(cluster, client, api, receiver, name):
    message, _ = cluster.script(Ask(("pay", {"name": name, "amount": 5})), Say("Paid."))
    response = client.responses.create(input=message, background=True, extra_body={"webhook_url": receiver.url})

    hook = receiver.wait_for("offpath.needs_approval")
    data = client.webhooks.unwrap(hook.body, hook.headers).data
    assert (data.id, client.responses.retrieve(response.id).status) == (response.id, "in_progress")
    [call] = api.read(f"/v1/turns/{data.turn_id}")["calls"]
    api.post(f"/v1/calls/{call['id']}/approve")

    assert receiver.wait_for("response.completed").json["data"]["id"] == response.id
    assert client.responses.retrieve(response.id).output_text == "Paid."


def test_each_response_of_a_turn_has_its_own_webhook(cluster, client, receiver):
    message, _ = cluster.script(Ask(("locate", {"who": "a"})), Ask(("locate", {"who": "b"})), Say("Done."))
    fields = {"tools": [LOCATE], "extra_body": {"webhook_url": receiver.url}}

    responses = [client.responses.create(input=message, **fields)]
    for _ in range(2):
        responses.append(client.responses.create(input=outputs_for(responses[-1]), **fields))
    wait_until(lambda: len(receiver.hooks) == 3)

    events = [client.webhooks.unwrap(hook.body, hook.headers) for hook in receiver.hooks]
    assert {type(event) for event in events} == {openai.types.webhooks.ResponseCompletedWebhookEvent}
    assert {event.data.id for event in events} == {response.id for response in responses}
    assert len({event.id for event in events}) == 3


@pytest.mark.parametrize(
    ("reply", "status", "text", "details"),
    [
        (Say("It was", finish="MAX_TOKENS"), "incomplete", "It was", "max_output_tokens"),
        (Say("It was", finish="SAFETY"), "incomplete", "It was", "content_filter"),
        (Fail(400), "failed", "", "model_bad_request"),
    ],
)
def test_a_bad_ending_shows_in_the_response_its_stream_and_its_webhook(
    cluster, client, receiver, reply, status, text, details
):
    message, _ = cluster.script(reply)

    response = client.responses.create(input=message, extra_body={"webhook_url": receiver.url})
    *_, last = client.responses.retrieve(response.id, stream=True)

    assert (response.status, response.output_text) == (status, text)
    assert (response.error.type if response.error else response.incomplete_details.reason) == details
    assert (last.type, last.response) == (f"response.{status}", response)
    assert receiver.wait_for(f"response.{status}").json["data"]["id"] == response.id


def test_a_repeat_with_the_same_idempotency_key_makes_no_second_turn(cluster, client, name):
    message, script = cluster.script(Say("Once."))
    key = {"Idempotency-Key": name}

    def chat(first):
        return [{"role": "user", "content": first}, {"role": "user", "content": message}]

    first, again = (client.responses.create(input=chat("Hi"), extra_headers=key) for _ in range(2))

    assert (again, len(script.requests)) == (first, 1)
    assert refusal(client, input=chat("Ho"), extra_headers=key).code == "idempotency_key_reused"


def test_tenants_are_apart_and_a_stopping_server_says_so(start_cluster):
    cluster = start_cluster(api_keys="a:key-a,b:key-b")
    ours, theirs = sdk_client(cluster.url, "key-a"), sdk_client(cluster.url, "key-b")
    hold = threading.Event()
    message, script = cluster.script(Ask(("locate", {"who": "a"})), Say("Never.", hold=hold))
    response = ours.responses.create(input=message, tools=[LOCATE])

    for ask in (theirs.responses.retrieve, theirs.responses.cancel):
        with pytest.raises(openai.NotFoundError):
            ask(response.id)
    error = refusal(theirs, openai.NotFoundError, previous_response_id=response.id, input=outputs_for(response))
    assert error.param == "previous_response_id"
    assert refusal(theirs, input=outputs_for(response)).param == "input[0].call_id"
    assert refusal(sdk_client(cluster.url, "wrong"), openai.AuthenticationError, input="Hi").code == "unauthorized"

    def stop_once_asked():
        wait_until(lambda: len(script.requests) == 2 and other_script.requests)
        cluster.apis[0].stop()

    other, other_script = cluster.script(Say("Never.", hold=hold))
    stream = ours.responses.create(input=outputs_for(response), stream=True)
    stopper = threading.Thread(target=stop_once_asked)
    stopper.start()
    error = refusal(ours.with_options(max_retries=0), openai.InternalServerError, input=other)
    with pytest.raises(openai.APIError, match="This server is stopping"):
        list(stream)
    stopper.join()
    assert error.code == "wait_interrupted"
