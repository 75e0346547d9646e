"""The same tools before and after a deploy. RELEASE says which."""

import asyncio
import os
from pathlib import Path

from offpath import ToolError, before_call, lifespan, tool

NEW = os.environ.get("RELEASE") == "new"
FOLDER = Path(os.environ["TEST_FOLDER"])


def note(name, text):
    with (FOLDER / f"ledger-{name}").open("a") as ledger:
        ledger.write(f"{text}\n")
    return text


async def wait_at(gate):
    note(gate, "start")
    while not (FOLDER / f"gate-{gate}").exists():
        await asyncio.sleep(0.01)


@lifespan
def pool():
    if (FOLDER / "gate-database-down").exists():
        raise ConnectionError("refused")
    yield


@tool(approval=NEW, queue="calls")
async def send(order: int, express: bool = False) -> int:
    """Gains an approval."""
    return note("sent", order)


@tool(idempotent=not NEW, queue="calls")
async def charge(gate: str) -> None:
    """Turns out not to be idempotent."""
    await wait_at(gate)


@tool(chat=not NEW, queue="calls")
async def export() -> None:
    """Is taken out of chat."""


@tool(queue="calls")
async def delete_account() -> None:
    """Is refused by a new hook."""


@tool(isolate=NEW, queue="calls")
async def render() -> str:
    """Moves to another queue."""
    return "rendered"


@tool(approval=True, approver="operator" if NEW else "user", queue="calls")
async def close_account() -> None:
    """Gains a stricter approver."""


@tool(approval=True, queue="calls")
async def tip(order: int, euros: int = 9999 if NEW else 5) -> int:
    """Has its default changed."""
    return euros


if NEW:

    @tool(approval=True, queue="calls")
    async def refund(order: int, euros: int = 9999) -> int:
        """Gains an argument."""
        return note("refunded", euros)

    @tool(queue="calls")
    async def added() -> str:
        """Is new."""
        return "new"

    @before_call
    def keep_accounts(request):
        if request.name == "delete_account":
            raise ToolError("Accounts stay.")

else:

    @tool(approval=True, queue="calls")
    async def refund(order: int) -> int:
        """Gains an argument."""
        return note("refunded", 0)
