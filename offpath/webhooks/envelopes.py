"""A webhook's body. A delivery's target names the envelope that its receiver expects."""

from collections.abc import Callable
from datetime import UTC, datetime

from offpath import jsontext
from offpath.formats.blobs import Envelope, WebhookTarget
from offpath.formats.responses import client_calls, last_status, response_id
from offpath.links import Links
from offpath.store.work import DeliveryClaim


def standard(claim: DeliveryClaim, target: WebhookTarget, links: Links) -> bytes:
    data = claim["data"]
    if claim["type"].startswith("turn."):
        data = links.add_to(data, target["origin"], claim["tenant"], claim["subject"])
    timestamp = datetime.fromtimestamp(claim["created"] / 1000, UTC).isoformat(timespec="milliseconds")
    return f'{{"type":"{claim["type"]}","timestamp":"{timestamp}","data":{data}}}'.encode()


def openai(claim: DeliveryClaim, target: WebhookTarget, links: Links) -> bytes:
    """For a turn that came in through the Responses API. Like OpenAI's, it holds only ids."""
    turn = jsontext.loads(claim["data"])
    steps = [0, *client_calls(turn)]
    if claim["type"] != "turn.needs_input":
        kind, step = f"response.{last_status(turn)}", steps[-1]
    elif turn["calls"][-1]["step"] == steps[-1]:
        kind, step = "response.completed", steps[-2]
    else:
        kind, step = "offpath.needs_approval", steps[-1]
    event = {"object": "event", "id": f"evt{claim['id'].removeprefix('msg')}", "created_at": claim["created"] // 1000}
    return jsontext.dumps(event | {"type": kind, "data": {"id": response_id(turn["id"], step), "turn_id": turn["id"]}})


ENVELOPES: dict[Envelope, Callable[[DeliveryClaim, WebhookTarget, Links], bytes]] = {
    "standard": standard,
    "openai": openai,
}
