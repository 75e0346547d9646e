"""Turns of different shapes."""

import base64
import os
import time
from functools import partial

from .bench import Rows, megabytes, ms, open_bench, order


async def calls() -> Rows:
    async with open_bench() as bench:
        for count in (1, 10, 100):
            yield f"Calls in one step: {count}", await bench.profile_turn(order(calls=count), 6000 // (count + 3))


async def conversation() -> Rows:
    async with open_bench() as bench:
        turn, length = partial(bench.turn, order(), conversation_id="a"), 0
        yield "Turn 1 of a conversation", ms(await bench.alone(partial(bench.turn, order()), 19))
        for last in (20, 200, 1000):
            for _ in range(last - 20 - length):
                await turn()
            yield f"The 19 turns up to turn {last:,}", ms(await bench.alone(turn, 19))
            length = last
        page = partial(bench.ask, "GET", "/v1/conversations/a?after=900")
        yield "Reading 50 of its 1,000 turns", ms(await bench.alone(page))
        started = time.perf_counter()
        await bench.ask("DELETE", "/v1/conversations/a")
        yield "Deleting all 1,000", ms(time.perf_counter() - started)


async def tools() -> Rows:
    async with open_bench({"SPARE_TOOLS": "499"}) as bench:
        for count in (5, 500):
            names = ["double", *(f"spare_{n}" for n in range(count - 1))]
            yield f"{count} declared tools", await bench.profile_turn(order(), tools=names)


async def sizes() -> Rows:
    async with open_bench() as bench:
        for label, size, count in (("1 KB", 1000, 1000), ("100 KB", 100_000, 200), ("1 MB", 1_000_000, 50)):
            yield f"A result of {label}", await bench.profile_turn(order("list_rows", 1, size=size), count)
        for size in (100_000, 5_000_000):
            image = {"mime_type": "image/png", "data": base64.b64encode(os.urandom(size)).decode()}
            message = [{"text": order()}, image]
            yield f"An image of {megabytes(size)}", ms(await bench.alone(partial(bench.turn, message), 5))
