"""Following a response to its end, as a wait or as a stream."""

from collections.abc import AsyncIterator

from fastapi import Request

from offpath import jsontext
from offpath.store import StoreUnavailable
from offpath.store.turns import Event

from ..problems import Problem, as_problem
from ..services import caller_of, services_of
from ..turns.following import follow_events
from .errors import error_object
from .segments import Leg, read_leg
from .stream import Stream


async def ended(request: Request, leg: Leg) -> Leg:
    if leg.status != "in_progress":
        return leg
    async for events in _events_of(request, leg, leg.turn["version"]):
        if not events and await request.is_disconnected():
            break
    return await _final(request, leg)


async def frames(request: Request, leg: Leg, starting_after: int) -> AsyncIterator[bytes]:
    """The log is always read from its start, so that an event has the same number in every stream."""
    stream = Stream(leg, starting_after)
    yield stream.take()
    async for events in _events_of(request, leg, 0):
        for event in events:
            stream.add(event)
        yield stream.take()
    try:
        stream.finish(await _final(request, leg))
    except (Problem, StoreUnavailable) as error:  # To end in silence would pass a part off as the whole.
        stream.break_off(error_object(as_problem(error)))
    yield stream.take()


async def _events_of(request: Request, leg: Leg, after: int) -> AsyncIterator[list[Event]]:
    """The turn's events, up to the one that ends this leg."""
    services, tenant = services_of(request), caller_of(request).tenant
    async for events in follow_events(services, tenant, leg.turn["id"], after, brief=True):
        for position, event in enumerate(events):
            call = jsontext.loads(event.record) if event.type == "call" and event.record else None
            if call and call["client"] and call["step"] > leg.step:
                yield events[:position]
                return
        yield events


async def _final(request: Request, leg: Leg) -> Leg:
    leg = await read_leg(request, leg.id)
    if leg.status == "in_progress":
        raise Problem(503, "wait_interrupted", f"This server is stopping. The work goes on: retrieve {leg.id}.")
    return leg
