import pytest

from offpath.testing import Ask, Fail, Raw, Say


def test_a_passing_fault_is_retried_without_running_a_call_again(cluster):
    message, script = cluster.script(Ask(("add", {"a": 1, "b": 2})), Fail(503), Fail(429, retry_after=0.01), Say("3."))
    turn = cluster.api.run_turn(message)
    assert (turn["answer"], turn["calls"][0]["attempts"], len(script.requests)) == ("3.", 1, 4)


def test_retries_run_out(cluster):
    message, script = cluster.script(*[Fail(429, retry_after=0.01)] * 7)
    turn = cluster.api.run_turn(message)
    assert (turn["status"], turn["error"]["code"], len(script.requests)) == ("failed", "model_rate_limited", 6)


def test_a_failed_turn_keeps_its_results_and_its_conversation_goes_on(cluster, api, name):
    failed = api.run_turn(cluster.script(Ask(("add", {"a": 1, "b": 2})), Fail(401))[0], conversation_id=name)
    assert (failed["status"], failed["error"]["code"], failed["calls"][0]["result"]) == ("failed", "model_auth", 3)

    message, script = cluster.script(Say("It was 3."))
    assert api.run_turn(message, conversation_id=name)["answer"] == "It was 3."
    assert script.requests[0].all_results == [{"output": 3}]


def test_a_blocked_message_does_not_block_the_next(cluster, api, name):
    blocked = api.run_turn(cluster.script(Raw({"promptFeedback": {"blockReason": "SAFETY"}}))[0], conversation_id=name)
    assert blocked["error"]["code"] == "blocked"

    message, script = cluster.script(Say("Hello."))
    api.run_turn(message, conversation_id=name)
    assert script.requests[0].user_texts == [message]


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_off_answer_is_never_passed_off_as_whole(cluster, stream):
    turn = cluster.api.run_turn(cluster.script(Say("The first ha", finish="MAX_TOKENS"))[0], stream=stream)
    assert (turn["status"], turn["error"]["code"], turn["answer"]) == ("failed", "answer_cut_off", "The first ha")


def test_a_conversation_goes_on_after_the_provider_changes(start_cluster):
    cluster = start_cluster(system="Be brief.")
    first, before = cluster.script(Ask(("add", {"a": 1, "b": 2})), Say("3."))
    cluster.api.run_turn(first, conversation_id="c")
    assert cluster.workers[0].stop() == 0
    cluster.add_worker(env=cluster.model.env("openai"))

    second, after = cluster.script(Ask(("add", {"a": 3, "b": 4})), Say("7."))
    assert cluster.api.run_turn(second, conversation_id="c", system="Be kind.")["answer"] == "7."
    assert "messages" in after.requests[1].body
    assert after.requests[1].all_results == [{"output": 3}, {"output": 7}]
    assert (before.requests[0].system, after.requests[0].system) == ("Be brief.", "Be kind.")
