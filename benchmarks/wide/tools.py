"""The tools that the wide benchmarks call."""

import asyncio
import os
import re
import time

from offpath import Context, tool


@tool
async def double(n: int) -> int:
    """Double a number."""
    return 2 * n


@tool
def double_in_thread(n: int) -> int:
    """Double a number."""
    return 2 * n


@tool(isolate=True)
def double_in_process(n: int) -> int:
    """Double a number."""
    return 2 * n


@tool(rate="1/m")
async def double_rarely(n: int) -> int:
    """Double a number."""
    return 2 * n


@tool(approval=True)
async def double_if_approved(n: int) -> int:
    """Double a number."""
    return 2 * n


@tool
async def double_slowly(n: int, seconds: float) -> int:
    """Wait, then double a number."""
    await asyncio.sleep(seconds)
    return 2 * n


@tool
def double_slowly_in_thread(n: int, seconds: float) -> int:
    """Block, then double a number."""
    time.sleep(seconds)
    return 2 * n


@tool
async def double_at(n: int, when: float) -> int:
    """Wait until a time, then double a number."""
    await asyncio.sleep(when - time.time())
    return 2 * n


@tool
def wait_for_cancel(n: int, ctx: Context) -> float:
    """Return the time at which the call was seen to be cancelled."""
    while not ctx.cancelled:
        time.sleep(0.001)
    return time.time()


@tool(timeout=5)
def backtrack(n: int) -> bool:
    """Hold the GIL for ever."""
    return bool(re.match(r"(a+)+$", "a" * 100 + "b"))


@tool(timeout=5)
async def block_loop(n: int) -> None:
    """Hold the event loop for a long time."""
    time.sleep(3600)


@tool
async def list_rows(n: int, size: int) -> list[dict[str, object]]:
    """Return about `size` bytes of rows."""
    return [{"id": row, "name": f"Item «{row:06}»", "price": row / 4} for row in range(size // 50)]


for number in range(int(os.environ.get("SPARE_TOOLS", 0))):

    async def spare(query: str, limit: int = 10, exact: bool = False) -> list[str]:
        """Search one of many catalogues.

        Args:
            query: Words to look for.
            limit: The most results.
            exact: Whether the words must stand together.
        """
        return []

    globals()[f"spare_{number}"] = tool(name=f"spare_{number}")(spare)
