import asyncio
import json
import threading
from datetime import date, timedelta
from decimal import Decimal

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from offpath import Context, Defer, Retry, ToolError
from offpath.toolkit import model_view_of

from .support import bench_of, result_of, until


class Receipt(BaseModel):
    total: Decimal
    day: date


@pytest.fixture(params=["def", "async def"])
def outcome_of(request):
    """Runs a tool that returns the value, or raises it."""

    def outcome_of(value, **settings):
        def plain():
            if isinstance(value, BaseException):
                raise value
            return value

        async def coroutine():
            return plain()

        return bench_of(plain if request.param == "def" else coroutine, **settings).once("tool")

    return outcome_of


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (None, None),
        (Receipt(total="1.50", day="2027-01-04"), {"total": "1.50", "day": "2027-01-04"}),
        ([2**70 + 1, [], float("nan")], [2**70 + 1, [], None]),
        *(({"error": nothing}, {"error": nothing}) for nothing in (None, False, 0, "", [], {}, 0.03)),
        ({"error": "late", "id": 1}, {"error": "late", "id": 1}),
    ],
)
def test_a_result_is_anything_pydantic_serialises(outcome_of, value, stored):
    assert result_of(outcome_of(value)) == stored


@pytest.mark.parametrize(
    "value", [ToolError("Sold out."), {"error": "Sold out."}, ExceptionGroup("", [ToolError("Sold out.")])]
)
def test_a_tool_error_is_shown_to_the_model(outcome_of, value):
    outcome = outcome_of(value)
    assert (outcome.status, outcome.model_view) == ("failed", None)
    assert outcome.error == {"code": "tool_error", "message": "Sold out."}


@pytest.mark.parametrize(
    "kind", [ValueError, TimeoutError, SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError]
)
def test_any_other_exception_has_its_message_only_in_the_record(outcome_of, kind, caplog):
    outcome = outcome_of(kind("card 4111"))
    assert outcome.error == {"code": "tool_exception", "message": f"{kind.__name__}: card 4111"}
    assert outcome.model_view == "The tool failed with an internal error."
    assert kind.__name__ in caplog.text
    assert "in plain" in caplog.text
    assert "4111" not in caplog.text


def test_retry_and_defer_carry_their_delay(outcome_of):
    retry, deferred = outcome_of(Retry("Busy.", after=timedelta(minutes=1))), outcome_of(Defer(timeout=5))
    assert (retry.status, retry.delay, retry.error["message"]) == ("retry", 60, "Busy.")
    assert (deferred.status, deferred.delay) == ("deferred", 5)


@pytest.mark.parametrize(
    ("reason", "message"),
    [(True, "The tool failed."), (404, "404"), ({"code": 7}, '{"code":7}'), ("a\ud83d", "a\ufffd")],
)
def test_an_error_that_is_not_plain_text_still_fails_the_call(outcome_of, reason, message):
    assert outcome_of({"error": reason}).error == {"code": "tool_error", "message": message}


@pytest.mark.parametrize(("signal", "name"), [(Retry, "after"), (Defer, "timeout")])
@pytest.mark.parametrize(
    ("delay", "shown"),
    [
        (1e18, "1e+18"),
        (10**400, "inf"),
        (float("nan"), "nan"),
        (float("inf"), "inf"),
        (Decimal("NaN"), "nan"),
        (-1, "-1"),
        (timedelta(seconds=-5), "-5"),
        (timedelta.max, "8.64e+13"),
        ("30", "str"),
        (True, "bool"),
        (date(2027, 1, 4), "date"),
        (numpy.timedelta64(5, "ns"), "timedelta64"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_delay_is_named_however_it_was_set(signal, name, delay, shown):
    def passing():
        raise signal(**{name: delay})

    def assigning():
        error = signal()
        setattr(error, name, delay)
        raise error

    for function in (passing, assigning):
        outcome = bench_of(function).once("tool")
        assert (outcome.status, outcome.error["code"]) == ("failed", "tool_exception")
        assert f"{signal.__name__}'s {name} must be" in outcome.error["message"]
        assert outcome.error["message"].endswith(f"not {shown}")


def test_any_kind_of_number_is_a_delay_and_only_a_retry_may_have_none():
    delays = [0, Decimal("1.5"), numpy.int64(2), numpy.float32(2.5)]
    assert [Retry(after=delay).after for delay in delays] == [0, 1.5, 2, 2.5]
    with pytest.raises(ValueError, match="more than 0"):
        Defer(0)
    with pytest.raises(TypeError, match=r"Retry\(after="):
        Retry(30)


def test_a_subclass_need_not_set_a_delay(outcome_of):
    class Busy(Retry):
        def __init__(self): ...

    outcome = outcome_of(Busy())
    assert (outcome.status, outcome.delay) == ("retry", None)


@pytest.mark.parametrize("value", [object(), json.loads("[" * 100 + "]" * 100)])
def test_a_result_with_no_json_form_says_that_the_tool_ran(outcome_of, value):
    outcome = outcome_of(value)
    assert outcome.error["code"] == "invalid_result"
    assert outcome.model_view.startswith("The tool ran")


def test_a_result_over_the_limit_names_the_setting(outcome_of):
    assert result_of(outcome_of("x" * 98, max_result_bytes=100)) == "x" * 98
    assert "OFFPATH_MAX_RESULT_BYTES" in outcome_of("x" * 99, max_result_bytes=100).error["message"]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.text('a"\\\né😀', min_size=1, max_size=5), st.integers(1, 400), st.integers(150, 600))
def test_a_result_cut_for_the_model_fits_and_says_so(piece, times, limit):
    result = json.dumps([piece * times], ensure_ascii=False).encode()
    model_view = model_view_of(result, limit)
    assert (model_view is None) == (len(result) <= limit)
    if model_view:
        assert len(model_view) <= limit
        assert json.loads(model_view)["truncated"] is True
        assert result.decode().startswith(json.loads(model_view)["start"])


def test_def_tools_run_side_by_side():
    barrier = threading.Barrier(20)

    def meet():
        return barrier.wait(60)

    bench = bench_of(meet)
    outcomes = bench.run(lambda: asyncio.gather(*(bench.call("tool") for _ in range(20))))
    assert sorted(map(result_of, outcomes)) == list(range(20))


def test_a_cancelled_coroutine_cleans_up_and_gives_no_outcome():
    cleaned = []

    async def wait(ctx: Context):
        try:
            ctx.progress("one\nline")
            await asyncio.Event().wait()
        finally:
            cleaned.append(ctx.cancelled)

    async def scenario():
        task, ctx, report = await bench.start("tool")
        await bench.cancel(task, ctx)
        return report

    bench = bench_of(wait)
    assert bench.run(scenario) == "one line"
    assert cleaned == [True]


def test_a_cancelled_thread_sees_the_flag_and_its_late_outcome_is_kept():
    def wait(ctx: Context):
        ctx.progress("started")
        asyncio.run(until(lambda: ctx.cancelled))
        return "late"

    async def scenario():
        task, ctx, _ = await bench.start("tool")
        ctx.mark_cancelled()
        task.cancel()
        return await task

    bench = bench_of(wait)
    assert result_of(bench.run(scenario)) == "late"
