"""Tools of a user who has a Celery app, with handlers on Celery's signals."""

import asyncio
import json
import os
from typing import Annotated

import their_app
from celery import current_app, current_task, shared_task, signals
from their_app import note

from offpath import Context, Defer, Grounded, Retry, ToolError, tool

quote = tool(their_app.quote)
wait = tool(their_app.wait)
wait_briefly = tool(their_app.wait, name="wait_briefly", timeout=1)
wait_alone = tool(their_app.wait, name="wait_alone", concurrency=1)
wait_if_approved = tool(their_app.wait, name="wait_if_approved", approval=True)
flaky = tool(their_app.flaky)
die = tool(their_app.die)
update_card = tool(their_app.update_card)
fail_by_hand = tool(their_app.fail_by_hand)
perishable = tool(their_app.perishable)


@tool
@shared_task(name="ship")
def ship(order: Annotated[int, Grounded]) -> int:
    """Ship an order."""
    return order


@tool
async def delay_from_loop(name: str) -> str:
    """Send a task."""
    their_app.record.delay(name)
    return current_app.main


@tool
def delay_from_thread(name: str) -> str:
    """Send a task."""
    their_app.record.delay(name)
    return current_app.main


def end(how):
    errors = {"raise": KeyError("s3cret"), "refuse": ToolError("s3cret"), "retry": Retry(after=600), "defer": Defer()}
    if how in errors:
        raise errors[how]
    return {"error": "s3cret"} if how == "return an error" else [current_task.name, current_task.request.id]


@tool(timeout=2)
async def on_loop(how: str) -> object:
    """End in one of several ways, after other calls have had the loop."""
    await asyncio.sleep(600 if how == "time out" else 0.05)
    return end(how)


@tool
def in_thread(how: str, ctx: Context) -> object:
    """End in one of several ways."""
    return end(how)


def listen(name, describe):
    def handler(**details):
        note(current_task.request.id, json.dumps([name, describe(details)]))

    getattr(signals, name).connect(handler, weak=False)


listen("task_success", lambda details: details["result"])
listen("task_failure", lambda details: type(details["exception"]).__name__)
listen("task_retry", lambda details: type(details["reason"].exc).__name__)
listen("task_postrun", lambda details: details["state"])


@signals.task_retry.connect
def faulty_handler(**_):
    raise ValueError("s3" + "cret")  # The log shows this line.


@signals.worker_process_init.connect
def start_sentry(**_):
    if dsn := os.environ.get("TEST_SENTRY_DSN"):
        import sentry_sdk
        from sentry_sdk.integrations.celery import CeleryIntegration

        sentry_sdk.init(dsn, integrations=[CeleryIntegration()], auto_enabling_integrations=False)
