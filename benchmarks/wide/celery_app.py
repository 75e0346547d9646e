"""A user's Celery app, and its task as a tool. It keeps to another database of the stack's Redis."""

import os
import time
from pathlib import Path

from celery import Celery

from offpath import tool
from offpath.stack.redis_server import server_command

_URL = server_command(Path(os.environ["OFFPATH_DATA_DIR"]))[1].replace("unix", "redis+socket", 1) + "?virtual_host=1"
app = Celery("theirs", broker=_URL, backend=_URL)


@app.task
def double_as_task(n: int, seconds: float = 0) -> int:
    """Wait, then double a number."""
    time.sleep(seconds)
    return 2 * n


offered = tool(double_as_task)
