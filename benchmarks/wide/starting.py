"""Starting, and what Flower costs."""

import asyncio
import subprocess
import sys
import time
from statistics import median

from .bench import Rows, megabytes, ms, open_bench, order


async def start() -> Rows:
    helps, ups = [], []
    for _ in range(3):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "offpath", "--help"], capture_output=True, check=True)
        helps.append(time.perf_counter() - started)
        started = time.perf_counter()
        async with open_bench(options=[]):
            ups.append(time.perf_counter() - started)
    yield "`offpath --help`", ms(median(helps))
    yield "`offpath up` with Flower, until /readyz", ms(median(ups))


async def flower() -> Rows:
    async with open_bench(options=[]) as bench:
        await bench.stack.wait_until(
            "Flower", lambda: bench.redis.pubsub_channels("*celeryev*") or bench.redis.pubsub_numpat() > 1
        )
        await asyncio.sleep(2)
        figures = await bench.profile_turn(order(), 5000)
        yield "With Flower attached", f"{figures}; {megabytes(bench.stack.memory_bytes()['flower'])} in Flower"
