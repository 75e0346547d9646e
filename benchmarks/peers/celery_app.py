"""The turn as a plain Celery chord. Its tasks are synchronous, so they reach the model over bare HTTP."""

import os
from collections import defaultdict
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

from celery import Celery, chord
from fastapi import FastAPI

from benchmarks.turn import TOOLS
from offpath.jsontext import dumps, loads
from offpath.webhooks.signing import signed_headers

from .common import DECLARATIONS, SETTINGS, Accepted, TurnRequest, add_readiness, webhook_body

Json = dict[str, Any]

_MODEL_URL = f"{SETTINGS.model_base_url}/v1/models/{SETTINGS.model.partition(':')[2]}:generateContent"
_FUNCTIONS = [
    {"name": d.name, "description": d.description, "parametersJsonSchema": d.parameters} for d in DECLARATIONS
]
_idle_connections: dict[str, list[HTTPConnection]] = defaultdict(list)

app = Celery("race", broker=os.environ["PEER_STORE_URL"], backend=os.environ["PEER_STORE_URL"])
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_send_task_events=True,
    worker_prefetch_multiplier=0,  # No limit: a worker that reaches one stalls until its late acks are sent.
    worker_disable_rate_limits=True,
)

api = FastAPI()
add_readiness(api)


@api.post("/v1/turns", status_code=202)
def accept(request: TurnRequest) -> Accepted:
    turn_id = uuid4().hex
    step.delay([{"text": request.message}], [], turn_id, request.webhook_url)
    return Accepted(id=turn_id)


@app.task(ignore_result=True)
def step(parts: list[Json], history: list[Json], turn_id: str, webhook_url: str) -> None:
    """`parts` is the user's message or, as a chord's callback, the results of the calls."""
    contents = [*history, {"role": "user", "parts": parts}]
    request = dumps({"contents": contents, "tools": [{"functionDeclarations": _FUNCTIONS}]})
    reply = _post(_MODEL_URL, request, {"x-goog-api-key": os.environ["GEMINI_API_KEY"]})
    content = loads(reply)["candidates"][0]["content"]
    if calls := [call.s(part["functionCall"]) for part in content["parts"] if "functionCall" in part]:
        chord(calls)(step.s([*contents, content], turn_id, webhook_url))
    else:
        deliver.delay(webhook_url, turn_id, content["parts"][0]["text"])


@app.task
def call(requested: Json) -> Json:
    output = TOOLS[requested["name"]](**requested["args"])
    return {"functionResponse": {"name": requested["name"], "response": {"output": output}}}


@app.task(ignore_result=True)
def deliver(url: str, turn_id: str, answer: str) -> None:
    body = webhook_body(turn_id, answer)
    _post(url, body, signed_headers(SETTINGS.webhook_secret, turn_id, body))


def _post(url: str, body: bytes, headers: dict[str, str]) -> bytes:
    target = urlsplit(url)
    idle = _idle_connections[target.netloc]
    try:
        connection = idle.pop()
    except IndexError:
        connection = HTTPConnection(target.netloc)
    connection.request("POST", target.path, body, headers | {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply = response.read()
    idle.append(connection)
    if response.status != 200:
        raise ConnectionError(f"{target.netloc} answered {response.status}")
    return reply
