"""Tools that tests can hold at a gate, and that note what they do in a ledger outside Redis."""

import asyncio
import os
import time
from pathlib import Path
from typing import Annotated, Any

from offpath import Context, Defer, Grounded, Retry, ToolError, before_call, tool

FOLDER = Path(os.environ["TEST_FOLDER"])


def note(name, text):
    with (FOLDER / f"ledger-{name}").open("a") as ledger:
        ledger.write(f"{text}\n")


def is_open(name):
    return (FOLDER / f"gate-{name}").exists()


async def pass_gate(name):
    note(name, "start")
    try:
        while not is_open(name):
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        note(name, "cancelled")
        raise
    note(name, "end")
    return name


def gated(tool_name, **options):
    async def function(gate: str) -> str:
        return await pass_gate(gate)

    return tool(name=tool_name, description="Wait until a gate opens.", **options)(function)


hold = gated("hold")
hold_idempotent = gated("hold_idempotent", idempotent=True)
hold_with_status = gated("hold_with_status", status="Waiting at {gate}…")
hold_briefly = gated("hold_briefly", timeout=0.3)
hold_briefly_idempotent = gated("hold_briefly_idempotent", timeout=0.3, idempotent=True, retries=1)
hold_if_approved = gated("hold_if_approved", timeout=0.3, approval=lambda gate: gate == "risky")
hold_two_at_once = gated("hold_two_at_once", concurrency=2)
hold_on_gpu = gated("hold_on_gpu", queue="gpu")


@tool
async def echo(value: Any = None) -> Any:
    """Return the value."""
    return value


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
def hold_thread(gate: str, ctx: Context) -> str:
    """Block until a gate opens or the call is cancelled."""
    note(gate, "start")
    while not is_open(gate) and not ctx.cancelled:
        time.sleep(0.01)
    note(gate, "cancelled" if ctx.cancelled else "end")
    return gate


@tool(timeout=0.3, concurrency=1)
def outlive(gate: str) -> str:
    """Block until a gate opens, whatever happens."""
    note(gate, "start")
    while not is_open(gate):
        time.sleep(0.01)
    return gate


@tool(isolate=True)
def spin(name: str) -> None:
    """Burn a core for ever."""
    note(name, os.getpid())
    while True:
        time.sleep(0.001)


@tool
async def show_context(ctx: Context) -> dict:
    """Return what the tool is told."""
    names = ("call_id", "turn_id", "conversation_id", "batch_id", "tenant", "vars", "attempt")
    return {name: getattr(ctx, name) for name in names}


@tool
async def report_progress(gate: str, ctx: Context) -> str:
    """Say how it is going, then wait at a gate."""
    ctx.progress("half way")
    return await pass_gate(gate)


@tool
async def fail(how: str, text: str = "") -> Any:
    """Fail in one of several ways."""
    if how == "returned":
        return {"error": text}
    if how == "exit_in_task":

        async def leave():
            raise SystemExit(text)

        await asyncio.gather(leave())
    raise {"tool_error": ToolError, "exception": RuntimeError, "exit": SystemExit}[how](text)


def flaky(tool_name, error, **options):
    async def function(name: str, failures: int, ctx: Context) -> int:
        note(name, ctx.call_id)
        if ctx.attempt <= failures:
            raise error()
        return ctx.attempt

    return tool(name=tool_name, description="Fail a few times.", **options)(function)


flaky_idempotent = flaky("flaky_idempotent", ConnectionError, idempotent=True, retries=2)
flaky_once_only = flaky("flaky_once_only", ConnectionError, retries=2)
flaky_asking = flaky("flaky_asking", lambda: Retry("busy", after=0.01))


@tool
async def make_text(size: int) -> str:
    """Return that many letters."""
    return "x" * size


@tool(rate="3/s")
async def three_a_second(name: str) -> None:
    """Note the time."""
    note(name, time.time())


def payment(tool_name, **options):
    async def function(name: str, amount: int) -> str:
        note(name, amount)
        return f"paid {amount}"

    return tool(name=tool_name, description="Pay an amount.", **options)(function)


pay = payment("pay", approval=True)
pay_as_user = payment("pay_as_user", approval=True, approver="user")
pay_if_small = payment("pay_if_small", approval=lambda amount: amount > 100)
pay_soon = payment("pay_soon", approval=True, wait_timeout=0.3)


@tool
async def defer(name: str, ctx: Context, gate: str | None = None, timeout: float | None = None) -> None:
    """Note the callback URL, and leave the result to it."""
    note(name, ctx.callback_url)
    if gate:
        await pass_gate(gate)
    raise Defer(timeout)


@tool
async def open_ticket(number: Annotated[int, Grounded]) -> dict:
    """Return a ticket, which names the next."""
    return {"next": number + 1}


@tool(chat=False)
async def batch_only(value: str) -> str:
    """Return the value."""
    return value


@before_call
async def refuse_thirteen(request):
    if request.arguments.get("amount") == 13:
        raise ToolError("Thirteen is not allowed.")
