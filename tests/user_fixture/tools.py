"""Tools for the fixture's own tests."""

import asyncio
import os

from offpath import Defer, tool


@tool(approval=True)
def pay(amount: int) -> str:
    """Pay an amount."""
    return f"paid {amount}"


@tool
async def defer(seconds: float) -> None:
    """Leave the result to someone else."""
    raise Defer(seconds)


@tool
async def never_end() -> None:
    """Run until cancelled."""
    await asyncio.Event().wait()


@tool
async def read_variable(name: str) -> str | None:
    """Return a variable of the worker's environment."""
    return os.environ.get(name)
