import os
import subprocess
import sys

import psutil

from tests.faults.support import send_calls

from .support import TOOLS, run_call, started, wait_until_gone


def test_an_isolated_process_is_reused_until_it_dies_and_then_replaced(stack):
    call = run_call(stack, "alone", vars={"user": 7})
    pid, state, variables, callback_url = call["result"]
    assert pid not in (stack.workers[0].pid, run_call(stack, "where")["result"])
    assert (state, variables, call["progress"]) == (pid, {"user": 7}, "here")
    assert f"/v1/calls/{call['id']}/result?token=" in callback_url

    assert run_call(stack, "alone", {"fail": "s3cret"})["error"]["message"] == "ValueError: s3cret"
    assert "Tool alone raised ValueError" in stack.logs
    assert "s3cret" not in stack.logs
    assert run_call(stack, "alone")["result"][0] == pid

    died = run_call(stack, "alone", {"exit_signal": 9})
    assert (died["status"], died["error"]["code"]) == ("interrupted", "tool_crashed")
    assert "signal 9" in died["error"]["message"]

    replacement = run_call(stack, "alone")["result"][0]
    assert stack.workers[0].stop() == 0
    assert str(replacement) in stack.ledger("closed")


def test_cancelling_kills_a_busy_process_and_its_children(stack):
    turn = stack.api.turn_when(
        send_calls(stack, ("spin", {})), lambda turn: turn["calls"] and turn["calls"][0]["progress"]
    )

    stack.api.post(f"/v1/turns/{turn['id']}/cancel")

    wait_until_gone(turn["calls"][0]["progress"].split())


def test_a_killed_worker_leaves_no_process(stack):
    started(stack, "hold_gil", "never")
    children = [child.pid for child in psutil.Process(stack.workers[0].pid).children(recursive=True)]

    stack.workers[0].kill()

    assert int(stack.ledger("never")[0]) in children
    wait_until_gone(children)


def test_offpath_call_isolates_too_and_leaves_no_process_when_killed(tmp_path):
    command = [sys.executable, "-m", "offpath", "call", "spin", "--tools", *TOOLS]
    env = os.environ | {"TEST_FOLDER": str(tmp_path)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as parent:
        pids = parent.stderr.readline().split()
        parent.kill()
    assert len(pids) == 2 and str(parent.pid) not in pids
    wait_until_gone(pids)
