"""Giving a waiting call its result."""

from fastapi import Request

from offpath import jsontext
from offpath.ids import fingerprint
from offpath.settings import Settings
from offpath.store.calls import CallOutcome
from offpath.store.turns import CallAddress
from offpath.toolkit import model_view_of

from ..problems import Problem
from ..schemas.requests import CallResult
from ..services import caller_of, services_of


def address_of(request: Request, call_id: str) -> CallAddress:
    caller = caller_of(request)
    return CallAddress(id=call_id, tenant=caller.tenant, link_to=caller.turn)


async def give_result(request: Request, call_id: str, body: CallResult) -> str | None:
    """Returns the call's JSON, or None for a batch's call whose record has been moved into the batch's results."""
    services = services_of(request)
    outcome = outcome_of(services.settings, body)
    by_callback = caller_of(request).callback is not None
    answer = fingerprint([body.result, body.error])
    return await services.store.turns.give_result(address_of(request, call_id), answer, outcome, by_callback)


def outcome_of(settings: Settings, body: CallResult) -> CallOutcome:
    if body.error is not None:
        return {"status": "failed", "error": jsontext.dumps({"code": "tool_error", "message": body.error})}
    result = jsontext.dumps(body.result)
    if len(result) > settings.max_result_bytes:
        detail = f"The result is over {settings.max_result_bytes:,} bytes. OFFPATH_MAX_RESULT_BYTES sets the limit."
        raise Problem(413, "result_too_large", detail)
    return {"status": "succeeded", "result": result, "model_view": model_view_of(result, settings.model_result_bytes)}
