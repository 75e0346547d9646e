from pathlib import Path

import pytest

from offpath.errors import SetupError
from offpath.testing import Ask, Fail, Say

TOOLS = Path(__file__).with_name("tools.py")
ENV = {"SHOP": "test"}


@pytest.fixture
def bot(start_offpath, monkeypatch):
    monkeypatch.setenv("OFFPATH_MAX_STEPS", "1")
    monkeypatch.setenv("OFFPATH_REDIS_URL", "unix:///nowhere")
    return start_offpath(TOOLS, env=ENV)


def test_the_stack_has_the_tests_variables_and_not_the_shells_settings(bot, start_offpath):
    turn = bot.turn("Hello", Ask(*[("read_variable", {"name": name}) for name in ("SHOP", "OFFPATH_MAX_STEPS")]))

    assert ([call["result"] for call in turn.calls], turn.answer) == (["test", None], "Done.")
    assert start_offpath(TOOLS, env=ENV) is bot


def test_one_mcp_file_needs_no_list(start_offpath):
    with pytest.raises(SetupError, match=r"Could not read missing\.json"):
        start_offpath(mcp="missing.json")


def test_waiting_calls_are_settled_one_by_one(bot):
    calls = Ask(("pay", {"amount": 1}), ("pay", {"amount": 2}), ("locate", {}), ("defer", {"seconds": 600}))
    turn = bot.turn("Go", calls, lambda request: Say(request.results[2]["output"]), client_tools=[{"name": "locate"}])
    with pytest.raises(AssertionError, match="one call of pay that needs approval, but found 2"):
        turn.approve("pay")

    turn.deny(turn.calls[0]).approve(arguments={"amount": 3})
    assert turn.calls[1]["result"] == "paid 3"
    turn.give_result("defer", error="No.").give_result(result="Lisbon")

    assert [call["status"] for call in turn.calls] == ["rejected", "succeeded", "succeeded", "failed"]
    assert turn.answer == "Lisbon"


def test_two_turns_with_one_message_keep_their_own_replies(bot):
    first, second = (bot.turn("Pay", Ask(("pay", {"amount": 1})), Say(text), conversation_id="c") for text in "AB")

    assert (first.approve().answer, second.approve().answer) == ("A", "B")


def test_a_turn_can_be_followed_until_its_call_expires(bot):
    turn = bot.turn("Later", Ask(("defer", {"seconds": 0.1}))).wait_for_end()

    assert (turn.status, turn.call("defer")["error"]["code"]) == ("completed", "expired")


def test_a_model_failure_is_there_for_the_test_to_see(bot):
    assert bot.turn("Hello", Fail(400)).status == "failed"


def test_an_outage_fails_the_turn_after_a_few_attempts_and_it_can_be_retried(bot):
    turn = bot.turn("Hello", *[Fail(503, retry_after=0.01)] * 6)
    assert (turn.status, len(turn.requests)) == ("failed", 6)

    assert turn.retry(Say("Back.")).answer == "Back."


def test_a_turn_can_be_cancelled(bot):
    assert bot.turn("Pay", Ask(("pay", {"amount": 1}))).cancel().call("pay")["status"] == "cancelled"


@pytest.mark.parametrize(
    ("replies", "fields", "complaint"),
    [
        ([Say("Hi."), Ask(("pay", {}))], {}, "1 of its replies unused"),
        ([lambda request: request.results[0]], {}, "could not reply: IndexError"),
        ([], {"var": {}}, "422: var: no such field"),
    ],
)
def test_a_mistake_in_the_test_is_named(bot, replies, fields, complaint):
    with pytest.raises(AssertionError, match=complaint):
        bot.turn("Hello", *replies, **fields)


def test_a_turn_that_never_ends_fails_the_test_and_is_cancelled(bot, start_offpath):
    with pytest.raises(AssertionError, match=r"still going after 0\.2 s"):
        start_offpath(TOOLS, env=ENV, timeout=0.2).turn("Wait", Ask(("never_end", {})))

    bot.cancel_open_turns()

    assert bot.request("GET", "/v1/turns?limit=1")["items"][0]["status"] == "cancelled"


def test_tools_that_cannot_load_say_why(start_offpath, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_library")

    with pytest.raises(SetupError, match=r"broken\.py, line 1: ModuleNotFoundError"):
        start_offpath(tmp_path / "broken.py")
