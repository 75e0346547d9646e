import json
import os
import subprocess
import sys

import pytest

TASK = """
from celery import Celery
from offpath import Context, around_call, tool

app = Celery("shop", broker="memory://", {app})

@app.task({task})
def double(n: int{parameter}) -> int:
    "Double a number."
    return 2 * n

offered = tool(double, {tool})
{more}
"""
STORED = {"app": "backend='cache+memory://'", "task": "", "parameter": "", "tool": "", "more": ""}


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


UNDER_THE_TASK = """
@app.task(bind=True)
@tool
def halve(self, n: int) -> int:
    "Halve a number."
"""
UNDESCRIBED_CLASS = """
class Halve(app.Task):
    def run(self, n: int) -> int: ...

halve = tool(app.register_task(Halve()))
"""
TOOL_AND_TASK = """
@tool
def halve(n: int) -> int:
    "Halve a number."

halve_later = app.task(halve)
"""


@pytest.mark.parametrize(
    ("more", "cause"),
    [(UNDER_THE_TASK, "put @tool above"), (UNDESCRIBED_CLASS, "no description")],
    ids=["order", "class"],
)
def test_start_up_refuses_a_task_that_the_model_would_miss_or_misread(tmp_path, more, cause):
    ran = offpath(tmp_path, "tools", more=more)

    assert ran.returncode == 1
    assert cause in ran.stderr


def test_a_function_may_be_a_plain_tool_and_a_task_as_well(tmp_path):
    listed = json.loads(offpath(tmp_path, "tools", more=TOOL_AND_TASK).stdout)

    assert [tool["name"] for tool in listed] == ["double", "halve"]


def test_sending_a_task_is_no_failure_to_a_hook(tmp_path):
    hook = "@around_call\ndef transaction(request):\n    yield\n    print('committed')"

    assert "committed" in offpath(tmp_path, "call", "double", '{"n": 1}', tool="timeout=1", more=hook).stderr
