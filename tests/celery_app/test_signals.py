import gzip
import json

import pytest

from tests.faults.support import send_calls
from tests.harness import Receiver, wait_until
from tests.processes.support import run_call

from .support import beside_their_app


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Receiver(lambda hook: 200) as collector:
        dsn = collector.url.replace("://", "://key@").replace("/hook", "/1")
        with beside_their_app(tmp_path_factory.mktemp("cluster"), env={"TEST_SENTRY_DSN": dsn}) as cluster:
            cluster.collector = collector
            yield cluster


def signals_of(stack, call):
    wait_until(lambda: "task_postrun" in "".join(stack.ledger(call["id"])))
    return [tuple(json.loads(line)) for line in stack.ledger(call["id"])]


@pytest.mark.parametrize("tool", ["on_loop", "in_thread"])
def test_signals_and_current_task_show_each_calls_own_outcome(stack, tool):
    hows = ("return", "raise", "refuse", "return an error", "retry", "defer", "return")
    turn = send_calls(stack, *[(tool, {"how": how}) for how in hows])
    turn = stack.api.calls_reach(turn, "succeeded", "failed", "failed", "failed", "queued", "needs_result", "succeeded")

    first, last = ([f"tool.{tool}", call["id"]] for call in turn["calls"][::6])
    assert [signals_of(stack, call) for call in turn["calls"]] == [
        [("task_success", first), ("task_postrun", "SUCCESS")],
        [("task_failure", "KeyError"), ("task_postrun", "FAILURE")],
        *[[("task_failure", "ToolError"), ("task_postrun", "FAILURE")]] * 2,
        [("task_retry", "Retry"), ("task_postrun", "RETRY")],
        [("task_postrun", "IGNORED")],
        [("task_success", last), ("task_postrun", "SUCCESS")],
    ]
    assert "signal handler raised ValueError" in stack.logs
    assert "s3cret" not in stack.logs


def test_a_timeout_is_a_failure(stack):
    call = run_call(stack, "on_loop", {"how": "time out"})

    assert signals_of(stack, call) == [("task_failure", "SoftTimeLimitExceeded"), ("task_postrun", "FAILURE")]


@pytest.mark.parametrize("tool", ["on_loop", "in_thread"])
def test_sentry_gets_a_tools_exception_with_its_task_and_frames(stack, tool):
    def errors():
        bodies = [gzip.decompress(h.body) if "content-encoding" in h.headers else h.body for h in stack.collector.hooks]
        items = [json.loads(line) for body in bodies for line in body.splitlines()]
        return {item["tags"]["celery_task_id"]: item for item in items if "exception" in item}

    refused, raised = (run_call(stack, tool, {"how": how}) for how in ("refuse", "raise"))

    event = wait_until(lambda: errors().get(raised["id"]))
    [exception] = event["exception"]["values"]
    assert (exception["type"], event["transaction"]) == ("KeyError", f"tool.{tool}")
    assert [frame["function"] for frame in exception["stacktrace"]["frames"]][-2:] == [tool, "end"]
    assert refused["id"] not in errors()
