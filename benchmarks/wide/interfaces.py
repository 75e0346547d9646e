"""The same turn through each way in, each adapter and each kind of tool."""

import asyncio
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from offpath.jsontext import dumps, loads

from ..harness import BenchmarkError
from ..harness.wire import Request, Response, serve
from .bench import Bench, Rows, check, ms, open_bench, order

_DEVICE = {"name": "double_on_device", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}


async def _polled(bench: Bench, message: str) -> None:
    check(await bench.ask("GET", f"{await bench.post(message)}?wait=60"))


def _data(stream: bytes) -> list[dict]:
    return [loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]


async def _streamed(bench: Bench, message: str) -> None:
    path = await bench.post(message, stream=True)
    events = _data((await bench.stack.request("GET", f"{path}/events")).body)
    check(events[-1]["turn"] | {"answer": "".join(event.get("text", "") for event in events)})


async def _response(bench: Bench, message: str, stream: bool) -> None:
    reply = await bench.stack.request("POST", "/v1/responses", dumps({"input": message, "stream": stream}))
    response = _data(reply.body)[-1]["response"] if stream else loads(reply.body)
    asked = loads(message)
    if response["output"][-1]["content"][0]["text"] != f"{asked['calls']} " * asked["chunks"]:
        raise BenchmarkError(f"A response went wrong: {str(response)[:2000]}")


async def _settled(bench: Bench, tool: str, action: str, body: object) -> None:
    path = await bench.post(order(tool, 1), client_tools=[_DEVICE])
    [call] = (await bench.ask("GET", f"{path}?wait=60"))["calls"]
    await bench.ask("POST", f"/v1/calls/{call['id']}/{action}", body)
    check(await bench.ask("GET", f"{path}?wait=60"))


async def ways() -> Rows:
    async with open_bench() as bench:
        yield "By webhook", await bench.profile_turn(order())
        yield "By long poll", await bench.profile(partial(_polled, bench, order()))
        yield "By event stream", await bench.profile(partial(_streamed, bench, order()))
        yield "Responses API, blocking", await bench.profile(partial(_response, bench, order(), False))
        yield "Responses API, streamed", await bench.profile(partial(_response, bench, order(), True))
        yield "With an approval", await bench.profile(partial(_settled, bench, "double_if_approved", "approve", {}))
        yield (
            "With a client tool",
            await bench.profile(partial(_settled, bench, _DEVICE["name"], "result", {"result": 0})),
        )
    async with open_bench({"OFFPATH_MODEL": "openai:benchmark", "OPENAI_API_KEY": "benchmark"}) as bench:
        yield "OpenAI adapter, by webhook", await bench.profile_turn(order())


async def chunks() -> Rows:
    async with open_bench() as bench:
        for count in (200, 2000, 20_000):
            message = order(calls=0, chunks=count)
            own = await bench.alone(partial(_streamed, bench, message), 5)
            responses = await bench.alone(partial(_response, bench, message, True), 5)
            yield f"An answer of {count:,} chunks", f"{ms(own)} by event stream; {ms(responses)} by the Responses API"


def _double_over_http(request: Request) -> Response:
    return Response(200, dumps(2 * loads(request.body)["data"]["arguments"]["n"]))


async def sources() -> Rows:
    server, url = await serve(_double_over_http)
    endpoint = {"description": "Double a number.", "url": url, "secret": "whsec_" + "c2lnbg" * 8}
    endpoint["parameters"] = _DEVICE["parameters"]
    command = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
    with tempfile.TemporaryDirectory() as folder:
        http, mcp = Path(folder, "http.json"), Path(folder, "mcp.json")
        http.write_bytes(dumps({"httpTools": {"double_over_http": endpoint}}))
        mcp.write_bytes(dumps({"mcpServers": {"doubler": command}}))
        async with open_bench(options=["--no-flower", "--tools", http, "--mcp", mcp]) as bench:
            for kind, tool in [
                ("`def`", "in_thread"),
                ("isolated", "in_process"),
                ("HTTP", "over_http"),
                ("MCP", "over_mcp"),
            ]:
                yield f"Three {kind} calls", await bench.profile_turn(order(f"double_{tool}"))
    server.close()


async def tasks() -> Rows:
    app = "benchmarks.wide.celery_app"
    async with open_bench(options=["--no-flower", "--tools", app]) as bench:
        bench.stack.spawn(sys.executable, "-m", "celery", "-A", app, "worker", "--concurrency=2")
        yield "Three tasks of your own Celery app", await bench.profile_turn(order("double_as_task"), 300)
        slow = order("double_as_task", 1, seconds=2)
        yield "One such task of 2 s", ms(await bench.alone(lambda: bench.turn(slow), 5))


async def cancel() -> Rows:
    async with open_bench() as bench:
        spans = []
        for _ in range(20):
            path = await bench.post(order("wait_for_cancel", 1))
            while [call["status"] for call in (await bench.ask("GET", path))["calls"]] != ["running"]:
                await asyncio.sleep(0.02)
            await asyncio.sleep(0.1)
            asked = time.time()
            await bench.ask("POST", f"{path}/cancel")
            while not (late := (await bench.ask("GET", path))["calls"][0]["late_outcome"]):
                await asyncio.sleep(0.02)
            spans.append(late["result"] - asked)
        yield "From POST /cancel until a running tool sees it", ms(median(spans))
