"""What one tenant's load costs another, and what photos cost a worker."""

import asyncio
import base64
import os
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from offpath.jsontext import dumps, loads

from ..harness import BenchmarkError, model, run_many
from ..harness.chart import figure
from ..harness.wire import HOST, Client, Request
from .bench import Bench, Rows, check, megabytes, ms, open_bench, order, respond

KEYS = {"OFFPATH_API_KEYS": "busy:key-of-busy,quiet:key-of-quiet", "OFFPATH_WEBHOOK_ALLOW": HOST}


@asynccontextmanager
async def _slow_server(delay: Callable[[Request], float], reply: Callable[[Request], bytes]) -> AsyncIterator[str]:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = re.findall(rb"content-length: *(\d+)", head.lower())[0]
                request = Request(head.split()[1], {}, await reader.readexactly(int(length)))
                await asyncio.sleep(delay(request))
                body = reply(request)
                head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
                writer.write(head + body)
        writer.close()

    server = await asyncio.start_server(serve, HOST, 0, backlog=4096)
    try:
        yield f"http://{HOST}:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


@asynccontextmanager
async def _bench(delay: Callable[[Request], float] = lambda _: 0, **env: str) -> AsyncIterator[Bench]:
    async with (
        _slow_server(delay, lambda request: model.answer(respond, request).body) as url,
        open_bench({**KEYS, "OFFPATH_MODEL_BASE_URL": url, "OFFPATH_SHUTDOWN_GRACE": "1", **env}) as bench,
    ):
        yield bench


class _Tenant:
    def __init__(self, bench: Bench, name: str) -> None:
        self._client = Client(bench.stack.clients[0].port, f"key-of-{name}")

    async def ask(self, method: str, path: str, body: object = None) -> Any:
        reply = await self._client.request(method, path, b"" if body is None else dumps(body))
        if reply.status >= 300:
            raise BenchmarkError(f"{method} {path} was answered with {reply.status}: {reply.body[:500]!r}")
        return loads(reply.body)

    async def post(self, body: object) -> Any:
        return await self.ask("POST", "/v1/turns", body)

    async def run(self, message: object, **fields: object) -> float:
        """The seconds until the turn is answered and its webhook, if any, delivered."""
        started, turn = time.perf_counter(), await self.post({"message": message, **fields})
        while turn["status"] == "looking_it_up":
            turn = await self.ask("GET", f"/v1/turns/{turn['id']}?wait=60")
        check(turn)
        while "webhook_url" in fields and (await self.ask("GET", "/v1/deliveries?status=pending"))["items"]:
            await asyncio.sleep(0.02)
        return time.perf_counter() - started


async def tenants() -> Rows:
    hello, blocking = order(calls=0), order("double_slowly_in_thread", 10, seconds=0.25)
    cases = (
        ("4,000 turns, with a model that takes 5 s", 4000, hello, hello, 5, {}),
        ("4,000 turns, under a model rate of 100/s", 4000, hello, hello, 0, {"OFFPATH_MODEL_RATE": "100/s"}),
        ("4,000 `def` calls of 0.25 s", 400, blocking, order("double_in_thread", 1), 0, {"OFFPATH_THREAD_SLOTS": "32"}),
    )
    for case, count, load, message, seconds, env in cases:
        async with _bench(lambda _, seconds=seconds: seconds, **env) as bench:
            await run_many(_Tenant(bench, "busy").post, [{"message": load}] * count, 50)
            await asyncio.sleep(1)
            yield f"One turn, behind another tenant's {case}", ms(await _Tenant(bench, "quiet").run(message))

    for hosts, count in ((1, 300), (25, 2500)):
        async with _bench() as bench, AsyncExitStack() as exits:
            receivers = [_slow_server(lambda hook: 10 * (hook.path == b"/slow"), lambda _: b"") for _ in range(hosts)]
            urls = [await exits.enter_async_context(receiver) for receiver in receivers]
            turns = [{"message": hello, "webhook_url": f"{urls[n % hosts]}/slow"} for n in range(count)]
            await run_many(_Tenant(bench, "busy").post, turns, 50)
            await bench.stack.wait_until("the steps", lambda: not bench.redis.exists("offpath:ready:steps"))
            await asyncio.sleep(1)
            waited = await _Tenant(bench, "quiet").run(hello, webhook_url=f"{urls[0]}/quick")
            yield f"One webhook, behind another tenant's {count:,} of 10 s to {hosts} host(s), one shared", ms(waited)


async def photos() -> Rows:
    async with _bench(lambda request: 2 * (len(request.body) > 1_000_000)) as bench:
        tenant, hello = _Tenant(bench, "busy"), order(calls=0)
        photo = {"mime_type": "image/jpeg", "data": base64.b64encode(os.urandom(3_000_000)).decode()}
        await tenant.run(hello)
        idle = peak = bench.stack.memory_bytes()["worker"]

        async def chat(number: int) -> None:
            for count in (2, 1):  # A request has room for two.
                message = [{"text": hello}, *[photo] * count]
                turn = await tenant.post({"message": message, "conversation_id": f"chat{number}"})
            while turn["status"] == "looking_it_up":
                turn = await tenant.ask("GET", f"/v1/turns/{turn['id']}?wait=60")
            check(turn)

        await run_many(chat, range(30), 5)
        started, slowest = time.perf_counter(), 0.0
        turns = asyncio.gather(*(tenant.run(hello, conversation_id=f"chat{number}") for number in range(30)))
        while not turns.done():
            slowest = max(slowest, await tenant.run(hello))
            peak = max(peak, (await asyncio.to_thread(bench.stack.memory_bytes))["worker"])
        await turns
        yield (
            "30 turns at once in chats with three 3 MB photos, with a model that takes 2 s for them",
            f"the worker goes from {megabytes(idle)} to {megabytes(peak)}; all done in "
            f"{figure(time.perf_counter() - started)} s; a small turn meanwhile takes at most {ms(slowest)}",
        )
