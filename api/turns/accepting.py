"""Accepting a turn: check the request, then put it on disk. The model is not waited for."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from fastapi import Request

from offpath import jsontext
from offpath.formats.history import Entry
from offpath.ids import digest, fingerprint, new_id
from offpath.store.attempts import StoredAttempt
from offpath.store.blobs import Envelope, TurnOptions
from offpath.store.turns import Bounds, NewTurn, TurnBlobs, new_entry
from offpath.store.work import milliseconds
from offpath.toolkit import client_tool
from offpath.toolkit.definitions.schema_tools import QUICK_SCHEMA_BYTES

from ..messages import check_length, stored_message
from ..problems import invalid
from ..schemas.requests import TurnRequest
from ..services import Caller, Services, caller_of, services_of
from ..targets import idempotency_key, tool_context, webhook_target

MAX_CLIENT_TOOLS_BYTES = 256 * 1024
DEFAULT_WORKING_SECONDS = 3600  # On top of the slowest tool's timeout.
CHECKS_SECONDS = 60  # What a step may spend beyond the model's answer, on hooks above all.
ENDINGS = ("turn.completed", "turn.failed", "turn.cancelled")


class Framing(NamedTuple):
    """What the Responses API adds to a turn's request. NewTurn describes each."""

    earlier: list[Entry]
    later: list[Entry]
    follows: str | None
    segment: bytes
    attempt: StoredAttempt | None


async def accept_turn(
    request: Request, body: TurnRequest, framing: Framing | None = None, envelope: Envelope = "standard"
) -> tuple[str, str]:
    """Returns the turn's id and its JSON, without links."""
    services, caller = services_of(request), caller_of(request)

    async def accept() -> tuple[str, str]:
        turn = await _new_turn(services, caller, request.headers, body, envelope)
        return await services.store.turns.accept(_framed(turn, framing) if framing else turn)

    if not services.tracer:
        return await accept()
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "offpath"}
    with services.tracer.span("invoke_agent offpath", "SERVER", request.headers.get("traceparent"), attributes) as span:
        accepted = await accept()
        span.set_attribute("offpath.turn.id", accepted[0])
        return accepted


async def retry_turn(request: Request, turn_id: str) -> str:
    """Accept a failed turn again, under the same bounds as a new one. Returns its JSON, without links."""
    services, key = services_of(request), idempotency_key(request.headers)
    return await services.store.turns.retry(caller_of(request).tenant, turn_id, key, _bounds(services))


async def _new_turn(
    services: Services,
    caller: Caller,
    headers: Mapping[str, str],
    body: TurnRequest,
    envelope: Envelope,
) -> NewTurn:
    settings = services.settings
    message = stored_message(body.message, settings, "message")
    entry = new_entry(message.entry)
    blobs = TurnBlobs(options=await turn_options(services, body), context=tool_context(services, caller, body.vars))
    if body.metadata:
        blobs["metadata"] = jsontext.dumps(body.metadata)
    webhook = None
    if body.webhook_url is not None:
        webhook, blobs["target"] = webhook_target(services, caller, body.webhook_url, _events(body), envelope)
    elif body.webhook_events:
        raise invalid([("webhook_events", "it needs a webhook_url")])
    key = idempotency_key(headers)
    shared = [body.vars, body.metadata, body.webhook_url, body.webhook_events]
    return NewTurn(
        id=new_id("turn"),
        tenant=caller.tenant,
        conversation=body.conversation_id or new_id("conv"),
        message=jsontext.dumps(message.text),
        attachments=message.attachments,
        entry=entry,
        blobs=blobs,
        options_digest=digest(blobs["options"] + jsontext.dumps(shared)),
        webhook=webhook,
        if_busy=body.if_busy,
        key=key,
        fingerprint=key and fingerprint(body.model_dump()),
        size=2 * len(entry["members"]) + sum(len(blob) for blob in blobs.values() if isinstance(blob, bytes)),
        bounds=_bounds(services),
    )


def _framed(turn: NewTurn, framing: Framing) -> NewTurn:
    earlier, later, turn["follows"], turn["segment"], turn["attempt"] = framing
    turn["earlier"], turn["later"] = [*map(new_entry, earlier)], [*map(new_entry, later)]
    turn["size"] += len(framing.segment) + sum(len(entry["members"]) for entry in (*turn["earlier"], *turn["later"]))
    if turn["fingerprint"]:
        texts = [[*map(jsontext.dumps, entries)] for entries in (earlier, later)]
        turn["fingerprint"] = fingerprint([turn["fingerprint"], [*texts, framing.follows, framing.segment]])
    return turn


def _events(body: TurnRequest) -> list[str]:
    """A list that names no ending adds to the usual events, so asking for progress does not silence the answer."""
    asked: list[str] = [*(body.webhook_events or ())]
    return asked if any(event in ENDINGS for event in asked) else [*ENDINGS, "turn.needs_input", *asked]


async def turn_options(services: Services, body: TurnRequest) -> bytes:
    options: TurnOptions = {"stream": True} if body.stream else {}
    tools = services.toolbox.tools
    if body.system is not None:
        check_length(body.system, services.settings, "system")
        options["system"] = body.system or None
    if body.tools is not None:
        if unknown := [name for name in body.tools if name not in tools or not tools[name].chat]:
            raise invalid(("tools", f"there is no tool named {name!r} for chat") for name in unknown)
        options["tools"] = sorted(set(body.tools))
    if body.client_tools:
        size = len(jsontext.dumps(body.client_tools))
        if size > MAX_CLIENT_TOOLS_BYTES:
            raise invalid([("client_tools", f"they are over {MAX_CLIENT_TOOLS_BYTES // 1024} KB as JSON")])
        if size > QUICK_SCHEMA_BYTES:
            await asyncio.to_thread(_check_client_tools, services, body)
        else:
            _check_client_tools(services, body)
        options["client_tools"] = [
            {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
            for spec in body.client_tools
        ]
    return jsontext.dumps(options)


def _check_client_tools(services: Services, body: TurnRequest) -> None:
    taken = (
        {name for name, tool in services.toolbox.tools.items() if tool.chat} if body.tools is None else {*body.tools}
    )
    for position, spec in enumerate(body.client_tools or ()):
        try:
            if spec.name in taken:
                raise ValueError(f"another tool in this turn is named {spec.name!r}")
            client_tool(spec.name, spec.description, spec.parameters)
        except ValueError as fault:
            raise invalid([(f"client_tools[{position}]", str(fault))]) from None
        taken.add(spec.name)


@lru_cache(maxsize=1)
def _bounds(services: Services) -> Bounds:
    settings = services.settings
    slowest = max((tool.timeout for tool in services.toolbox.tools.values() if tool.chat), default=0)
    return Bounds(
        step_timeout=milliseconds(settings.model_timeout + CHECKS_SECONDS),
        turn_timeout=milliseconds(settings.turn_timeout or DEFAULT_WORKING_SECONDS + slowest),
        max_backlog=settings.max_backlog,
    )
