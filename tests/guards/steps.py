"""Steps that the tests of this folder share."""

from contextlib import suppress

import httpx2

from offpath.testing import Ask, Say
from tests.harness import wait_until

TIGHT = {
    "history_bytes": 4000,
    "model_result_bytes": 500,
    "max_result_bytes": 5000,
    "max_body_bytes": 1_000_000,
    "model_concurrency": 2,
    "model_rate": "12/s",
}
TORCH = {
    "name": "torch",
    "description": "Switch the torch on or off.",
    "parameters": {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]},
}


def request_calls(cluster, *calls, api=None, **fields):
    """A turn in which the model requests these calls and then answers, and its script."""
    message, script = cluster.script(Ask(*calls), Say("Done."))
    return (api or cluster.api).send_turn(message, **fields), script


def next_prompt(cluster, conversation):
    """Run a plain turn, and return what the model was shown."""
    message, script = cluster.script(Say("Hello."))
    assert cluster.api.run_turn(message, conversation_id=conversation)["answer"] == "Hello."
    return script.requests[0]


def settle(api, call, action, **body):
    return api.post(f"/v1/calls/{call['id']}/{action}", json=body)


def cancel(api, turn):
    response = api.post(f"/v1/turns/{turn['id']}/cancel")
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    return response.status_code, response.json().get("code")


def endings(turn):
    """Each call's error code or, with no error, its status."""
    return [call["error"]["code"] if call["error"] else call["status"] for call in turn["calls"]]


def model_view(results):
    """Each result's output or error code."""
    return [result["error"]["code"] if "error" in result else result["output"] for result in results]


def restart(tight, *processes):
    def serving():
        with suppress(httpx2.TransportError):
            return all(api.get("/readyz").status_code == 200 for api in (tight.api, tight.hasty_api))

    for process in processes:
        process.start()
    wait_until(serving, "both APIs")
