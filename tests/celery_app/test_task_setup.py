import json
import os
import subprocess
import sys

import pytest

TASK = """
from celery import Celery
from offpath import Context, tool

app = Celery("shop", broker="memory://", {app})

@app.task({task})
def double(n: int{parameter}) -> int:
    "Double a number."
    return 2 * n

offered = tool(double, {tool})
"""
STORED = {"app": "backend='cache+memory://'", "task": "", "parameter": "", "tool": ""}


def offpath(folder, *arguments, **parts):
    (folder / "shop.py").write_text(TASK.format_map(STORED | parts))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("CELERY_", "OFFPATH_"))}
    command = [sys.executable, "-m", "offpath", *arguments, "--tools", "shop.py"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"app": ""}, "its Celery app (shop) has no result backend"),
        ({"app": "backend='rpc://'"}, "rpc://"),
        ({"task": "ignore_result=True"}, "ignore_result=False"),
        ({"tool": "retries=2"}, "takes no `retries`"),
        ({"parameter": ", ctx: Context"}, "self.request.offpath"),
    ],
)
def test_start_up_says_why_a_task_cannot_be_a_tool(tmp_path, parts, cause):
    ran = offpath(tmp_path, "tools", **parts)

    assert ran.returncode == 1
    assert "@tool double" in ran.stderr
    assert cause in ran.stderr


def test_an_eager_app_runs_the_task_in_place(tmp_path):
    assert json.loads(offpath(tmp_path, "call", "double", '{"n": 21}', app="task_always_eager=True").stdout) == 42
