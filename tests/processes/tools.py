"""Tools as badly behaved as real ones, and ordinary ones to run beside them."""

import asyncio
import ctypes
import multiprocessing
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from offpath import Context, before_call, lifespan, tool

FOLDER = Path(os.environ["TEST_FOLDER"])


def note(name):
    with (FOLDER / f"ledger-{name}").open("a") as ledger:
        ledger.write(f"{os.getpid()}\n")


def block_until(gate):
    note(gate)
    while not (FOLDER / f"gate-{gate}").exists():
        time.sleep(0.01)
    return os.getpid()


def hold_the_gil_until(gate):
    """Calls through PyDLL keep the GIL, and a shell does the waiting."""
    note(gate)
    ctypes.PyDLL(None).system(f"until [ -e {FOLDER}/gate-{gate} ]; do sleep 0.05; done".encode())
    return os.getpid()


@lifespan
def pool():
    if (FOLDER / "gate-database-down").exists():
        raise ConnectionError("refused")
    if (FOLDER / "gate-warm-up").exists():
        asyncio.get_running_loop().call_soon(block_until, "warm")
    yield os.getpid()
    time.sleep(float(os.environ.get("CLOSING_SECONDS", 0)))
    note("closed")


@before_call
def audit(request):
    if gate := request.ctx.vars.get("hook_gate"):
        hold_the_gil_until(gate)
    if request.ctx.vars.get("hook_crashes"):
        os._exit(3)


@tool
async def where(ctx: Context) -> int:
    """Say which process opened the lifespan."""
    return ctx.state


@tool
def pay(gate: str) -> int:
    """Take a while, and never twice."""
    return block_until(gate)


@tool(idempotent=True)
async def look_up(gate: str) -> int:
    """Take a while."""
    note(gate)
    while not (FOLDER / f"gate-{gate}").exists():
        await asyncio.sleep(0.01)
    return os.getpid()


@tool(timeout=2, idempotent=True, retries=1)
def runaway_regex(name: str) -> bool:
    """Backtrack for ever."""
    note(name)
    return bool(re.match(r"(a+)+$", "a" * 100 + "b"))


@tool
async def mostly_on_loop(gate: str) -> None:
    """Spend nearly all the time in short steps that release the GIL."""
    note(gate)
    while not (FOLDER / f"gate-{gate}").exists():
        time.sleep(0.02)
        await asyncio.sleep(0)


@tool
def hold_gil(gate: str) -> int:
    """Stay in native code."""
    return hold_the_gil_until(gate)


@tool
async def block_loop(gate: str) -> int:
    """Wait without awaiting."""
    return block_until(gate)


@tool(timeout=0.5, concurrency=2)
def hang(gate: str) -> int:
    """Wait for a server that never answers."""
    return block_until(gate)


@tool(timeout=0.5)
async def ignore_cancellation(name: str) -> None:
    """Catch everything."""
    note(name)
    while True:
        try:
            await asyncio.sleep(10)
        except asyncio.CancelledError:
            continue


@tool
def crunch(row: int) -> int:
    """Wait, then compute."""
    time.sleep(0.1)
    until = time.thread_time() + 0.03
    while time.thread_time() < until:
        pass
    return row


@tool
def parse(row: int, crash: bool = False) -> int:
    """Crash on some rows, as a native parser may."""
    note(f"row{row}")
    time.sleep(0.02)
    if crash:
        ctypes.string_at(0)
    return row


@tool(idempotent=True)
async def exit_process() -> None:
    """End the process."""
    os._exit(9)


@tool(approval=lambda gate: not block_until(gate))
async def slow_rule(gate: str) -> int:
    """Have a rule that blocks."""
    return os.getpid()


@tool
async def slow_validator(gate: Annotated[str, AfterValidator(lambda gate: hold_the_gil_until(gate) and gate)]) -> str:
    """Have a validator that holds the GIL."""
    return gate


@tool(isolate=True)
def alone(ctx: Context, exit_signal: int = 0, fail: str = "") -> list:
    """Say where it runs, unless told to die or fail."""
    if exit_signal:
        os.kill(os.getpid(), exit_signal)
    if fail:
        raise ValueError(fail)
    ctx.progress("here")
    return [os.getpid(), ctx.state, ctx.vars, ctx.callback_url]


@tool(isolate=True)
def spin(ctx: Context) -> None:
    """Start a program, and never return."""
    ctx.progress(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
    sum(range(10**15))


@tool(timeout=20)
async def fork_and_exit() -> int:
    """Leave a forked copy by an exception, as sys.exit does."""
    if not (pid := os.fork()):
        sys.exit(7)
    return os.waitstatus_to_exitcode((await asyncio.to_thread(os.waitpid, pid, 0))[1])


@tool
def terminate_at_once() -> list:
    """End processes that have hardly begun, as leaving a multiprocessing pool does."""
    codes = []
    for _ in range(20):
        process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(1,))
        process.start()
        process.terminate()
        process.join()
        codes.append(process.exitcode)
    return codes
