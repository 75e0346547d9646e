import time
from pathlib import Path

import pytest

from offpath.testing import Ask
from offpath.toolkit.exceptions import MAX_DELAY_SECONDS


@pytest.fixture
def bot(start_offpath):
    return start_offpath(Path(__file__).with_name("tools.py"))


def test_a_table_reaches_the_record(bot):
    [call] = bot.turn("Go", Ask(("stock", {}))).calls

    assert call["result"] == [{"stock": 3, "due": "2027-01-01T00:00:00"}, {"stock": 4, "due": None}]


def test_half_an_emoji_is_replaced_wherever_it_is(bot):
    calls = [("cut_text", {"where": where}) for where in ("result", "tool_error", "exception")]
    returned, refused, failed = bot.turn("Go", Ask(*calls)).calls

    assert returned["result"] == {"cut \ufffd": "cut \ufffd"}
    assert refused["error"] == {"code": "tool_error", "message": "cut \ufffd"}
    assert failed["error"] == {"code": "tool_exception", "message": "ValueError: cut \ufffd"}


@pytest.mark.parametrize(("how", "name"), [("defer", "Defer's timeout"), ("retry", "Retry's after")])
def test_a_delay_that_is_too_long_fails_the_call_and_is_named(bot, how, name):
    [call] = bot.turn("Go", Ask(("wait", {"how": how, "seconds": 1e18}))).calls

    assert (call["status"], call["error"]["code"]) == ("failed", "tool_exception")
    assert name in call["error"]["message"]


def test_the_longest_delay_is_kept_by_the_store(bot):
    turn = bot.turn("Go", Ask(("wait", {"how": "defer", "seconds": MAX_DELAY_SECONDS})))

    assert turn.calls[0]["expires_at"] == pytest.approx(time.time() + MAX_DELAY_SECONDS, abs=300)
    assert turn.give_result(result="done").calls[0]["result"] == "done"
