import asyncio
import json
import random

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from offpath.cli import client
from offpath.cli.client import ApiError, Client, Event

EVENTS = [Event(n, "text", {"text": f"é: {n}\n\u2028" * n}) for n in range(1, 12)] + [Event(12, "end", {})]


def read_events(handler):
    async def read():
        app = web.Application()
        app.router.add_get("/v1/turns/t/events", handler)
        async with TestServer(app) as server, Client(str(server.make_url(""))) as api:
            return [event async for event in api.events("t")]

    return asyncio.run(read())


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", 0)


@pytest.mark.parametrize("seed", range(10))
def test_a_stream_cut_at_any_byte_gives_each_event_once(seed):
    chance = random.Random(seed)

    async def cut_short(request):
        if chance.random() < 0.2:
            return web.Response(status=503)
        frames = (
            f":\n\nid: {event.id}\nevent: {event.kind}\ndata: {json.dumps(event.data, ensure_ascii=False)}\n\n"
            for event in EVENTS[int(request.headers["Last-Event-ID"]) :]
        )
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write("".join(frames).encode()[: chance.randrange(300)])
        if chance.random() < 0.5:
            request.transport.close()
        return response

    assert read_events(cut_short) == EVENTS


@pytest.mark.parametrize(("status", "patience"), [(404, 120), (503, 0)])
def test_a_refusal_or_a_long_outage_ends_the_waiting(monkeypatch, status, patience):
    monkeypatch.setattr(client, "OUTAGE_SECONDS", patience)

    async def refuse(request):
        return web.json_response({"detail": "No\x1b[2J"}, status=status)

    with pytest.raises(ApiError, match=r"No\\u001b\[2J"):
        read_events(refuse)
