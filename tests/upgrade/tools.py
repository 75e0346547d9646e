"""The tools that the stored work calls. They use only what the release that stored it has."""

import asyncio
import os
from pathlib import Path

from offpath import Context, tool

FOLDER = Path(os.environ["TEST_FOLDER"])


def note(text):
    with (FOLDER / "ledger-starts").open("a") as ledger:
        ledger.write(f"{text}\n")
    return text


@tool
async def look_up(order: int) -> str:
    """Look up an order."""
    return note(f"order {order}")


@tool(approval=True)
async def refund(order: int) -> str:
    """Refund an order."""
    return note(f"refund {order}")


@tool(concurrency=1)
async def reserve(seat: int) -> str:
    """Reserve a seat. The first never returns."""
    note(f"seat {seat}")
    if seat == 1:
        await asyncio.Event().wait()
    return f"seat {seat}"


@tool(concurrency=1, idempotent=True)
async def label(row: int, ctx: Context) -> str:
    """Label a row. The second's first attempt never returns."""
    note(f"row {row}")
    if (row, ctx.attempt) == (2, 1):
        await asyncio.Event().wait()
    return f"row {row}"
