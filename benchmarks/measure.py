"""One contestant's round: warm up, sit idle, answer lone turns, then carry the load."""

import asyncio
import time
from argparse import Namespace
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from . import turn
from .harness import BenchmarkError, Rig, Stack, run_many
from .harness.model import Part, call_parts, results_in
from .harness.rig import EndedTurn

_SETTLE_SECONDS = 0.5  # The writes and events that follow a turn's webhook are part of its cost.
_LONE_TURN_GAP_SECONDS = 0.05


class Round(NamedTuple):
    turns_per_second: float
    cpu_ms: dict[str, float]  # Per turn, by role.
    harness_cpu_ms: float
    memory_mb: dict[str, float]
    idle_accept_ms: float
    idle_webhook_ms: float
    idle_cpu_percent: float


def respond(contents: list[dict[str, Any]]) -> list[Part]:
    """The model's part in the turn."""
    if results := results_in(contents):
        return [{"text": turn.answer_from(results)}]
    return call_parts(turn.requested_calls(contents[-1]["parts"][0]["text"]))


async def checked_turn(rig: Rig, stack: Stack, number: int) -> EndedTurn:
    ended = await rig.turn(stack, {"message": turn.message(number)})
    if ended.data["answer"] != turn.expected_answer(number):
        raise BenchmarkError(f"Turn {number} answered {ended.data['answer']!r}, not {turn.expected_answer(number)!r}.")
    return ended


async def measure(rig: Rig, stack: Stack, options: Namespace) -> Round:
    run = partial(checked_turn, rig, stack)
    await run_many(run, range(options.warm_up), options.in_flight)
    await asyncio.sleep(_SETTLE_SECONDS)

    before = stack.cpu_seconds()
    await asyncio.sleep(options.idle_seconds)
    idle_cpu = sum(stack.cpu_since(before).values()) / options.idle_seconds

    lone = []
    for number in range(options.idle_turns):
        lone.append(await run(number))
        await asyncio.sleep(_LONE_TURN_GAP_SECONDS)

    before = stack.cpu_seconds()
    started, harness_before = time.perf_counter(), time.process_time()
    await run_many(run, range(options.turns), options.in_flight)
    elapsed, harness_cpu = time.perf_counter() - started, time.process_time() - harness_before
    await asyncio.sleep(_SETTLE_SECONDS)
    return Round(
        turns_per_second=options.turns / elapsed,
        cpu_ms={role: 1000 * seconds / options.turns for role, seconds in stack.cpu_since(before).items()},
        harness_cpu_ms=1000 * harness_cpu / options.turns,
        memory_mb={role: size / 1e6 for role, size in stack.memory_bytes().items()},
        idle_accept_ms=1000 * median(ended.accept_seconds for ended in lone),
        idle_webhook_ms=1000 * median(ended.webhook_seconds for ended in lone),
        idle_cpu_percent=100 * idle_cpu,
    )
