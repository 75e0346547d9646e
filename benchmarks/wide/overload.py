"""A burst of turns against a model that is limited, or down."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from offpath.jsontext import dumps

from ..harness import model
from ..harness.chart import figure
from ..harness.wire import Request, Response, serve
from .bench import Rows, open_bench, order, respond

TURNS = 500
OUTAGE_SECONDS = 17
Refuses = Callable[[float], Response | None]  # Given the seconds since the first request.


def _refusal(status: int, retry_after: str | None = None) -> Response:
    details = [{"retryDelay": retry_after}] if retry_after else []
    return Response(status, dumps({"error": {"code": status, "message": "Not now.", "details": details}}))


def _limited(most: int, retry_after: str | None = None) -> Refuses:
    starts = deque([-1.0], maxlen=most)

    def refuses(now: float) -> Response | None:
        if len(starts) == most and now - starts[0] < 1:
            return _refusal(429, retry_after)
        starts.append(now)
        return None

    return refuses


async def _burst(refuses: Refuses) -> str:
    times: list[float] = []

    def answer(request: Request) -> Response:
        times.append(time.perf_counter())
        return refuses(times[-1] - times[0]) or model.answer(respond, request)

    server, url = await serve(answer)
    try:
        async with open_bench({"OFFPATH_MODEL_BASE_URL": url}) as bench:
            started = time.perf_counter()
            await asyncio.gather(*(bench.turn(order(calls=0)) for _ in range(TURNS)))
            elapsed = time.perf_counter() - started
    finally:
        server.close()
    return f"all done in {figure(elapsed)} s; {len(times) / TURNS:.2f} requests a step"


async def burst() -> Rows:
    cases: dict[str, Refuses] = {
        "with no limit": lambda _: None,
        "limited to 10 requests in any second": _limited(10),
        "with that limit, which asks for a wait of 1 s": _limited(10, "1s"),
        "limited to 100 requests in any second": _limited(100),
        f"that is down for {OUTAGE_SECONDS} s": lambda now: _refusal(503) if now < OUTAGE_SECONDS else None,
    }
    for name, refuses in cases.items():
        yield f"{TURNS} turns of one step at once, to a model {name}", await _burst(refuses)
