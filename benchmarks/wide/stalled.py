"""Readers that ask for something large, and then take none of it."""

import asyncio
import socket
from contextlib import ExitStack
from functools import partial

from ..harness.wire import HOST
from .bench import Bench, Rows, megabytes, ms, open_bench, order

READERS = 100
RESULT_BYTES = 3_600_000  # As JSON, about 4 MB.
HOLD_SECONDS = 4


async def _targets(bench: Bench) -> dict[str, str]:
    response = await bench.ask("POST", "/v1/responses", {"input": order("list_rows", 1, size=RESULT_BYTES)})
    turn = f"/v1/turns/{response['turn_id']}"
    calls = [{"arguments": {"n": n, "size": RESULT_BYTES}} for n in range(4)]
    batch = f"/v1/batches/{(await bench.ask('POST', '/v1/batches', {'tool': 'list_rows', 'calls': calls}))['id']}"
    while not (await bench.ask("GET", batch))["ended_at"]:
        await asyncio.sleep(0.05)
    return {
        "events": f"{turn}/events",
        "long poll": f"{turn}?wait=60",
        "list of turns": "/v1/turns",
        "conversation": f"/v1/conversations/{response['conversation']['id']}",
        "Responses stream": f"/v1/responses/{response['id']}?stream=true",
        "batch results": f"{batch}/results",
    }


async def stalled() -> Rows:
    for kind in ("events", "long poll", "list of turns", "conversation", "Responses stream", "batch results"):
        async with open_bench() as bench:
            target = (await _targets(bench))[kind]
            peak = idle = bench.stack.memory_bytes()["api"]
            with ExitStack() as readers:
                for _ in range(READERS):
                    reader = readers.enter_context(socket.socket())
                    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                    reader.connect((HOST, bench.stack.clients[0].port))
                    reader.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                busy = asyncio.gather(bench.stack.request("GET", target), asyncio.sleep(HOLD_SECONDS))
                while not busy.done():
                    await asyncio.wait([busy], timeout=0.2)
                    peak = max(peak, bench.stack.memory_bytes()["api"])
                healthy = await bench.alone(partial(bench.stack.request, "GET", target), 3)
            figures = f"the API grows from {megabytes(idle)} to {megabytes(peak)}; {ms(healthy)} for a healthy reader"
            yield f"{READERS} stalled readers of a 4 MB result: {kind}", figures
