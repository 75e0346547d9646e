"""The demo's one turn, sent and followed as any client would."""

import asyncio
import json
import time
from typing import Any

from offpath.errors import SetupError
from offpath.stack.supervisor import Stack

from .client import Client
from .options import API_PORT
from .receiver import receive_webhooks
from .transcript import Transcript

MESSAGE = "Where is order 4821, how much is the floor lamp, and how were sales in the last 2 months?"
TOOLS = ["find_order", "check_product", "sales_report"]  # None of them needs approval.
VARS = {"user_id": "demo"}
WEBHOOK_SECONDS = 30


async def run_example_turn(stack: Stack) -> bool:
    """Returns whether the turn completed."""
    transcript, webhooks = Transcript(), asyncio.Queue[dict[str, Any]]()
    client = Client(stack.url, next(iter(stack.settings.tenants_by_key), None))
    async with client as api, receive_webhooks(api, 0, webhooks.put_nowait) as webhook_url:
        transcript.line(f"\nyou> {MESSAGE}", "bold")
        request = {"message": MESSAGE, "tools": TOOLS, "vars": VARS, "stream": True, "webhook_url": webhook_url}
        began = time.perf_counter()
        turn = await api.post("/v1/turns", request)
        transcript.note(f"POST /v1/turns answered {turn['status']} in {(time.perf_counter() - began) * 1000:.0f} ms.")
        async for event in api.events(turn["id"]):
            transcript.show(event.kind, event.data)
        try:
            async with asyncio.timeout(WEBHOOK_SECONDS):
                while (webhook := await webhooks.get())["data"]["id"] != turn["id"]:
                    pass
        except TimeoutError:
            raise SetupError(f"The turn ended, but no webhook came within {WEBHOOK_SECONDS} s.") from None
    transcript.note(f"The webhook {webhook['type']} arrived, with a valid signature.")
    return bool(webhook["type"] == "turn.completed")


def show_what_to_try(stack: Stack) -> None:
    address = "" if stack.port == API_PORT else f"OFFPATH_URL={stack.url} "
    print("Open the console, or chat from another terminal:")
    print(f"  {address}offpath chat --vars '{json.dumps(VARS)}'", flush=True)
