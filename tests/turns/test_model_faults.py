import pytest

from offpath.testing import Ask, Fail, Raw, Say


def test_a_passing_fault_is_retried_without_running_a_call_again(cluster):
    message, script = cluster.script(Ask(("add", {"a": 1, "b": 2})), Fail(503), Fail(429, retry_after=0.01), Say("3."))
    turn = cluster.api.run_turn(message)
    assert (turn["answer"], turn["calls"][0]["attempts"], len(script.requests)) == ("3.", 1, 4)


def test_a_rate_limit_is_waited_out_and_a_link_is_told_why_without_the_providers_words(cluster, api):
    message, _ = cluster.script(*[Fail(429, retry_after=0.01, message="PRIVATE")] * 8, Say("Hello."))
    turn = api.run_turn(message)
    assert turn["answer"] == "Hello."

    [waiting] = [event.data for event in api.events(turn) if "reason" in event.data]
    assert (waiting["reason"], waiting["status_text"]) == (
        "model_rate_limited",
        "Waiting for the model, which is busy…",
    )
    assert "PRIVATE" in waiting["error"]["message"]
    by_link = str(list(api.events(turn["links"]["events"])))
    assert "model_rate_limited" in by_link and "PRIVATE" not in by_link + cluster.logs


def test_two_workers_back_off_together_and_finish_after_an_outage(start_cluster):
    cluster = start_cluster(workers=2)
    api, cluster.model.default = cluster.api, Fail(503)
    turns = []
    for _ in range(40):
        turns.append(api.send_turn("Hello"))
        api.turn_when(turns[-1], lambda turn: turn["status_text"] == "Waiting for the model, which is unavailable…")
    assert len(cluster.model.requests) < len(turns) / 2
    assert 'offpath_limit_waiting{lane="chat",limit="model"}' in api.get("/metrics").text

    cluster.model.default = Say("Back.")
    assert {api.ended(turn)["answer"] for turn in turns} == {"Back."}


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
