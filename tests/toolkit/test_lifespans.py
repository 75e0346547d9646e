from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from offpath import Context
from offpath.errors import SetupError

from .support import Bench, bench_of, result_of


def bench_with(*lifespans):
    def state(ctx: Context):
        return ctx.state

    bench = bench_of(state)
    bench.toolbox.lifespans += lifespans
    return bench


def noting(notes, name, value=None):
    async def opened():
        notes.append(f"open {name}")
        yield value
        notes.append(f"close {name}")

    return opened


def test_loading_the_tools_opens_no_lifespan(write):
    bench = Bench(tools=[write("@lifespan\ndef pool():\n    os.mkdir('opened')\n    yield")])
    assert not Path("opened").exists()
    bench.run(lambda: bench.toolbox.screen("any", {}, Context()))
    assert Path("opened").exists()


def test_lifespans_open_in_order_close_in_reverse_and_merge_their_dicts():
    notes = []
    bench = bench_with(noting(notes, "a", {"a": 1}), asynccontextmanager(noting(notes, "b", {"b": 2})))
    assert result_of(bench.once("tool")) == {"a": 1, "b": 2}
    assert notes == ["open a", "open b", "close b", "close a"]


def test_a_single_value_is_the_state_itself():
    assert result_of(bench_with(noting([], "a", "pool"), noting([], "b")).once("tool")) == "pool"


@pytest.mark.parametrize("values", [({"a": 1}, {"a": 2}), ({"a": 1}, "pool")])
def test_values_that_cannot_be_merged_stop_start_up(values):
    with pytest.raises(SetupError, match="keys of its own"):
        bench_with(*(noting([], "a", value) for value in values)).once("tool")


def test_one_that_fails_to_open_is_named_and_the_earlier_ones_close():
    def database():
        raise ConnectionError("refused")
        yield

    notes = []
    with pytest.raises(SetupError, match=r"@lifespan database failed: .*line \d+: ConnectionError: refused"):
        bench_with(noting(notes, "a"), database).once("tool")
    assert notes == ["open a", "close a"]


def test_one_that_fails_to_close_does_not_keep_the_others_open(caplog):
    def database():
        yield
        raise ConnectionError

    notes = []
    bench_with(noting(notes, "a"), database).once("tool")
    assert notes == ["open a", "close a"]
    assert "Closing @lifespan database raised ConnectionError" in caplog.text
