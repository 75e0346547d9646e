"""OpenAI's Responses API, so that its SDKs are clients."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from offpath import jsontext

from ..http.bodies import body_schema, json_response, read_json
from ..problems import Problem, invalid
from ..responses.body import ResponseRequest, checked
from ..responses.creating import create
from ..responses.errors import SdkRoute
from ..responses.following import ended, frames
from ..responses.segments import Segment, read_segment
from ..services import caller_of, services_of
from .turns import IDEMPOTENCY_KEY, STREAM_HEADERS

_JSON = {"application/json": {"schema": {"type": "object"}}}

router = APIRouter(
    prefix="/v1/responses",
    tags=["responses"],
    route_class=SdkRoute,
    responses={
        200: {"description": "A response, or its events", "content": _JSON | {"text/event-stream": {}}},
        "default": {"description": "An error, in OpenAI's shape", "content": _JSON},
    },
)


@router.post("", openapi_extra=body_schema(ResponseRequest) | {"parameters": [IDEMPOTENCY_KEY]})
async def create_response(request: Request) -> Response:
    """Begin a turn, or give one the outputs of its function calls. Without `background`, wait for the outcome."""
    body = checked(await read_json(request))
    segment = await read_segment(request, await create(request, body))
    if body.stream:
        return _streamed(request, segment, -1)
    return _whole(segment if body.background else await ended(request, segment))


@router.get("/{response_id}")
async def retrieve_response(
    request: Request,
    response_id: str,
    stream: bool = False,
    starting_after: Annotated[int, Query(ge=-1, lt=2**31)] = -1,
    include: Annotated[list[str] | None, Query(alias="include[]", description="Refused.")] = None,
    include_obfuscation: Annotated[bool, Query(description="No event is padded, either way.")] = False,
) -> Response:
    """The response or, with `stream`, its events past the `sequence_number` in `starting_after`."""
    if include:
        raise invalid([("include", "Offpath has nothing more to include")], "unsupported_parameter")
    segment = await read_segment(request, response_id)
    return _streamed(request, segment, starting_after) if stream else _whole(segment)


@router.post("/{response_id}/cancel")
async def cancel_response(request: Request, response_id: str) -> Response:
    """Stop its turn. A response that has ended stays as it is."""
    segment = await read_segment(request, response_id)
    if segment.status == "in_progress":
        await services_of(request).store.turns.cancel(caller_of(request).tenant, segment.turn["id"])
        segment = await read_segment(request, response_id)
    return _whole(segment)


@router.api_route("/{rest:path}", methods=["GET", "POST", "DELETE"], include_in_schema=False)
async def refuse_the_rest() -> Response:
    detail = "Offpath can create, retrieve and cancel a response. To delete one, use DELETE /v1/conversations/{id}."
    raise Problem(404, "unsupported_operation", detail)


def _whole(segment: Segment) -> Response:
    return json_response(jsontext.dumps(segment.response()))


def _streamed(request: Request, segment: Segment, after: int) -> Response:
    return StreamingResponse(frames(request, segment, after), headers=STREAM_HEADERS, media_type="text/event-stream")
