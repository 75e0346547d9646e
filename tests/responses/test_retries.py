"""The SDK's own retries, which carry no key."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from offpath.testing import Ask, Say
from tests.harness import Cluster, wait_until

from .relay import Relay
from .support import LOCATE, ended, outputs_for, sdk_client, turns_with

MODES = {"waiting": {}, "background": {"background": True}, "streamed": {"stream": True}}
TIMEOUT = 1


def answer(client, **fields):
    created = client.responses.create(**fields)
    return [*created][-1].response if fields.get("stream") else ended(client, created)


def relay_to(cluster, *faults):
    return Relay(cluster.api.base_url.port, *faults)


def patient(relay):
    """Retries are cheap here, and a busy machine may make a sound attempt time out too."""
    return sdk_client(relay.url).with_options(max_retries=8)


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


@pytest.fixture
def hold(pool):
    yield (hold := threading.Event())
    hold.set()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("faults", ["cut", "502", "stall", "cut swallow", "swallow cut"])
def test_a_retry_joins_the_turn_whose_reply_was_lost(cluster, name, mode, faults):
    cluster.open_gate(name)
    message, _ = cluster.script(Ask(("hold", {"gate": name})), Say("Paid."))
    with relay_to(cluster, *faults.split()) as relay, patient(relay) as client:
        response = answer(client, input=message, timeout=TIMEOUT if faults == "stall" else 30, **MODES[mode])

    assert not relay.faults and response.output_text == "Paid."
    assert turns_with(cluster, message) == [response.turn_id]
    assert cluster.ledger(name) == ["start", "end"]


def test_a_retry_joins_the_turn_whose_long_reply_broke_off(cluster):
    message, _ = cluster.script(Say(text := "x" * 8_000_000), Say("Twice."))
    with relay_to(cluster, "dawdle") as relay, patient(relay) as client:
        response = answer(client, input=message)
    assert relay.posts == 2 and len(response.output_text) == len(text)


@pytest.mark.parametrize("fault", [None, "mute"])
def test_retries_after_timeouts_join_a_slow_turn(cluster, pool, hold, fault):
    message, _ = cluster.script(Say("Slow.", hold=hold))
    with relay_to(cluster, fault) as relay, patient(relay) as client:
        waiting = pool.submit(answer, client, input=message, timeout=TIMEOUT)
        wait_until(lambda: relay.posts >= 3 or waiting.done())
        hold.set()
        assert turns_with(cluster, message) == [waiting.result().turn_id]


@pytest.mark.parametrize("mode", MODES)
def test_a_retry_of_outputs_or_of_a_follow_up_joins_too(cluster, mode):
    message, script = cluster.script(Ask(("locate", {"who": "a"})), Say("In Oslo."), Say("Yes."))
    with relay_to(cluster, None, "cut", None, "cut") as relay, patient(relay) as client:
        asked = client.responses.create(input=message, tools=[LOCATE])
        answered = answer(client, previous_response_id=asked.id, input=outputs_for(asked), **MODES[mode])
        last = answer(client, previous_response_id=answered.id, input=f"Sure? {message}", **MODES[mode])

    assert (answered.output_text, last.output_text, len(script.requests)) == ("In Oslo.", "Yes.", 3)
    assert turns_with(cluster, message) == [asked.turn_id, last.turn_id]


def test_equal_requests_at_once_keep_their_own_turns_when_one_is_retried(cluster, client, pool, hold):
    message, script = cluster.script(*[Say(word, hold=hold) for word in ("First.", "Second.", "Third.")])
    with relay_to(cluster) as relay, patient(relay) as impatient:
        waiting = []
        for each, timeout in ((client, 30), (impatient, TIMEOUT), (client, 30)):
            waiting.append(pool.submit(answer, each, input=message, timeout=timeout))
            wait_until(lambda: len(script.requests) == len(waiting))
        wait_until(lambda: relay.posts >= 3)
        hold.set()
        assert [each.result().output_text for each in waiting] == ["First.", "Second.", "Third."]
    assert len(turns_with(cluster, message)) == 3


@pytest.mark.parametrize("mode", MODES)
def test_a_retry_whose_first_attempt_never_came_joins_no_answered_turn(cluster, client, mode):
    message, _ = cluster.script(Say("Theirs."), Say("Ours."))
    assert answer(client, input=message, **MODES[mode]).output_text == "Theirs."
    with relay_to(cluster, "swallow") as relay, patient(relay) as other:
        assert answer(other, input=message, **MODES[mode]).output_text == "Ours."


@pytest.mark.parametrize("mode", ["waiting", "streamed"])
def test_nor_one_that_is_still_awaited(cluster, client, pool, hold, mode):
    message, script = cluster.script(Say("Theirs.", hold=hold), Say("Ours."))
    theirs = pool.submit(answer, client, input=message, **MODES[mode])
    wait_until(lambda: script.requests)
    with relay_to(cluster, "swallow") as relay, patient(relay) as other:
        assert answer(other, input=message, **MODES[mode]).output_text == "Ours."
    hold.set()
    assert theirs.result().output_text == "Theirs."


def test_a_new_request_does_not_join_one_that_was_given_up(cluster, client):
    message, _ = cluster.script(Say("Lost."), Say("New."))
    with relay_to(cluster, "cut") as relay, sdk_client(relay.url) as other, pytest.raises(openai.APIConnectionError):
        other.with_options(max_retries=0).responses.create(input=message)
    wait_until(lambda: cluster.store.keys("offpath:lost:*"))
    assert client.responses.create(input=message).output_text == "New."
    assert all(
        cluster.store.pttl(key) != -1
        for kind in ("held", "lost", "api")
        for key in cluster.store.keys(f"offpath:{kind}:*")
    )


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("retries")) as cluster:
        yield cluster


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=lambda fate: fate.name)
def test_a_retry_joins_on_another_api_process_and_leaves_a_live_ones_request_alone(own, pool, hold, fate):
    message, script = own.script(Say("Ours.", hold=hold), Say("Theirs.", hold=hold))
    doomed = own.add_api()
    with Relay(doomed.base_url.port) as relay, patient(relay) as client, sdk_client(own.url) as other:
        ours = pool.submit(answer, client, input=message, timeout=5 if fate == signal.SIGSTOP else 30)
        wait_until(lambda: script.requests)
        theirs = pool.submit(answer, other, input=message)
        wait_until(lambda: len(script.requests) == 2)
        relay.port = own.api.base_url.port
        own.apis[-1].signal(fate)
        wait_until(lambda: relay.posts >= 2)
        hold.set()
        assert (ours.result().output_text, theirs.result().output_text) == ("Ours.", "Theirs.")
    own.apis[-1].kill()
    assert len(turns_with(own, message)) == 2


def test_a_retry_joins_a_turn_that_redis_accepted_too_late_to_say_so(own, pool):
    message, _ = own.script(Say("Once."))
    with relay_to(own) as relay, patient(relay) as client:
        client.responses.create(input=own.script(Say("Warm."))[0])
        wait_until(lambda: not own.store.keys("offpath:held:*"))
        own.redis.signal(signal.SIGSTOP)
        waiting = pool.submit(answer, client, input=message)
        wait_until(lambda: relay.posts >= 3 or waiting.done())
        own.redis.signal(signal.SIGCONT)
        assert [waiting.result().turn_id] == turns_with(own, message)
