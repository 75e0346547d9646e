import openai
import pytest

from tests.harness import wait_until
from tests.harness.cluster import WEBHOOK_SECRET
from tests.harness.waiting import PATIENCE

LOCATE = {
    "type": "function",
    "name": "locate",
    "description": "Where someone is.",
    "parameters": {"type": "object", "properties": {"who": {"type": "string"}}, "required": ["who"]},
    "strict": True,
}


def sdk_client(url, key="none"):
    """It checks each reply against the SDK's own types, which the SDK does not do by default."""
    return openai.OpenAI(
        base_url=f"{url}/v1",
        api_key=key,
        webhook_secret=WEBHOOK_SECRET,
        http_client=openai.DefaultHttpxClient(trust_env=False, verify=False, timeout=PATIENCE),
        _strict_response_validation=True,
    )


def ended(client, response):
    def check():
        latest = client.responses.retrieve(response.id)
        return latest.status != "in_progress" and latest

    return wait_until(check, f"the end of {response.id}")


def outputs_for(response, output="Oslo"):
    return [{"type": "function_call_output", "call_id": call.call_id, "output": output} for call in response.output]


def refusal(client, kind=openai.BadRequestError, **fields):
    with pytest.raises(kind) as raised:
        client.responses.create(**fields)
    return raised.value


def history(request):
    """What Gemini was sent: for each message its role, then each part's text, call or result."""

    def shown(part):
        if call := part.get("functionCall"):
            return call["name"], call["args"]
        return part["functionResponse"]["response"] if "functionResponse" in part else part.get("text", part)

    return [(content["role"], *map(shown, content["parts"])) for content in request.body["contents"]]


def turns_with(cluster, message):
    """The ids of the recent turns whose message holds this, oldest first."""
    return sorted(turn["id"] for turn in cluster.api.read("/v1/turns")["items"] if message in turn["message"])
