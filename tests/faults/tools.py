"""Tools that look at their process from inside."""

import subprocess
import sys
from contextvars import ContextVar

from celery.signals import task_prerun

from offpath import Context, tool

task_id = ContextVar("task_id", default=None)


@task_prerun.connect
def note_task(task, **_):
    task_id.set(task.request.id)


@tool
def start_subprocess() -> int:
    """Run a program that writes to this process's standard error."""
    return subprocess.run([sys.executable, "-S", "-c", "pass"], stderr=sys.stderr).returncode


@tool
async def name_task(ctx: Context) -> list:
    """Return the call's id, and what a handler of Celery's signal left in the context."""
    return [ctx.call_id, task_id.get()]


@tool(idempotent=True, queue="spare")
async def idle_on_spare() -> None:
    """Do nothing, on a queue that no worker serves."""
