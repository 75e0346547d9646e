"""What a tool that stalls its process costs the other turns."""

import asyncio
import time

from ..harness import BenchmarkError
from ..harness.chart import figure
from .bench import Bench, Rows, ms, open_bench, order


async def _timed(bench: Bench, message: str) -> float:
    started = time.perf_counter()
    await bench.turn(message)
    return time.perf_counter() - started


async def stalls() -> Rows:
    for kind, tool in (("A runaway regex", "backtrack"), ("An `async def` tool that sleeps", "block_loop")):
        async with open_bench() as bench:
            await bench.turn(order())
            await asyncio.sleep(3)  # As on any worker that has been up for a while, the spare process has loaded.
            started = time.perf_counter()
            ending = asyncio.create_task(bench.ask("GET", await bench.post(order(tool, 1)) + "?wait=60"))
            greetings, with_calls = [], []
            while not ending.done():
                greetings.append(asyncio.create_task(_timed(bench, order(calls=0))))
                with_calls.append(asyncio.create_task(_timed(bench, order())))
                await asyncio.wait([ending], timeout=0.05)
            ended = time.perf_counter() - started
            if ending.result()["calls"][0]["error"]["code"] != "timeout":
                raise BenchmarkError(f"{tool} did not time out: {ending.result()}")
            worst = [ms(max(await asyncio.gather(*turns))) for turns in (greetings, with_calls)]
            figures = f"slowest turn with no call {worst[0]}, with calls {worst[1]}; its own ends in {figure(ended)} s"
            yield f"{kind}, with a timeout of 5 s, beside 40 other turns a second", figures
