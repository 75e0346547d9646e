"""One tenant's backlog, slow webhooks or photos, with a real worker that has few slots."""

import base64
import threading
from contextlib import ExitStack

import pytest

from offpath.testing import Say
from tests.harness import Api, Cluster, Receiver, wait_until

from .support import outcomes, send_calls

LIMITS = {"thread_slots": 2, "delivery_slots": 10, "webhook_host_concurrency": 3, "step_bytes": 5_000_000}


@pytest.fixture(scope="module")
def small_stack(tmp_path_factory):
    keys = "busy:key-of-busy,quiet:key-of-quiet"
    with Cluster(tmp_path_factory.mktemp("cluster"), api_keys=keys, webhook_allow="127.0.0.1", **LIMITS) as cluster:
        yield cluster


@pytest.fixture
def stack(small_stack):
    """Its `api` is the busy tenant's."""
    yield small_stack
    small_stack.check()


@pytest.fixture
def quiet(stack):
    with Api(stack.url, "key-of-quiet") as api:
        yield api


def test_a_call_waits_for_one_of_another_tenants_queued_calls_at_most(stack, quiet, name):
    busy = send_calls(stack, *[("hold_thread", {"gate": f"{name}{n}"}) for n in range(8)])
    stack.api.calls_reach(busy, "running", "running", *["queued"] * 6)
    turn = send_calls(stack, ("add", {"a": 1, "b": 2}), api=quiet)
    quiet.calls_reach(turn, "queued")

    for n in range(2):
        stack.open_gate(f"{name}{n}")

    assert outcomes(quiet.ended(turn)) == [("succeeded", 1)]
    stack.api.calls_reach(busy, "succeeded", "succeeded", "running", "running", *["queued"] * 4)
    for n in range(8):
        stack.open_gate(f"{name}{n}")
    stack.api.ended(busy)


def test_def_tools_start_without_a_message(stack):
    def claims_of_threads():
        return [stack.store.dump(key) for key in stack.store.keys("offpath:last-claim:*thread")]

    def needs_no_claim():
        before = claims_of_threads()
        assert outcomes(stack.api.ended(send_calls(stack, *[("add", {"a": 1, "b": 2})] * 2))) == [("succeeded", 1)] * 2
        return claims_of_threads() == before

    wait_until(needs_no_claim, "a turn whose calls were taken at its step's finish")


def test_a_worker_never_runs_more_than_its_slots(stack, name):
    turns = [send_calls(stack, *[("hold_thread", {"gate": name})] * (1 + n % 3)) for n in range(9)]
    wait_until(lambda: stack.store.zcard("offpath:ready:chat.default.thread") == 16)

    assert sum(map(stack.store.zcard, stack.store.keys("offpath:claims:*"))) == 2
    stack.open_gate(name)
    assert {stack.api.ended(turn)["status"] for turn in turns} == {"completed"}


@pytest.mark.parametrize(("hosts", "held"), [(1, 3), (4, 8)])
def test_slow_webhooks_delay_no_other_tenant_on_their_host_or_in_the_worker(stack, quiet, hosts, held):
    revived = threading.Event()

    def reply(hook):
        return (hook.json["data"]["answer"] == "Quick." or revived.wait()) and 204

    with ExitStack() as exits:
        receivers = [exits.enter_context(Receiver(reply)) for _ in range(hosts)]
        exits.callback(revived.set)
        for receiver in receivers * 4:
            stack.api.run_turn(stack.script(Say("Slow."))[0], webhook_url=receiver.url)
        wait_until(lambda: sum(len(receiver.hooks) for receiver in receivers) >= held)

        quiet.run_turn(stack.script(Say("Quick."))[0], webhook_url=receivers[0].url)

        wait_until(lambda: not quiet.read("/v1/deliveries", status="pending")["items"])
        pending = stack.api.read("/v1/deliveries", status="pending")["items"]
        assert [delivery["attempts"] for delivery in pending] == [[]] * 4 * hosts, "none had to time out first"
        assert {delivery["host"] for delivery in pending} == {receiver.url.split("/")[2] for receiver in receivers}
        assert sum(len(receiver.hooks) for receiver in receivers) == held + 1
        revived.set()
        wait_until(lambda: not stack.api.read("/v1/deliveries", status="pending")["items"])


def test_steps_with_photos_run_as_their_bytes_fit_while_small_ones_go_on(stack):
    answer = threading.Event()

    def send_photo(size):
        message, script = stack.script(Say("Seen.", hold=answer))
        photo = {"mime_type": "image/png", "data": base64.b64encode(bytes(size)).decode()}
        return stack.api.send_turn([{"text": message}, photo]), script

    try:
        turns, scripts = zip(*map(send_photo, (1_500_000, 1_500_000, 4_500_000, 1_500_000)), strict=True)
        wait_until(lambda: scripts[0].requests and scripts[1].requests)

        assert stack.api.run_turn(stack.script(Say("Hello."))[0])["answer"] == "Hello."
        assert stack.store.zrange("offpath:ready:steps", 0, -1) == [turn["id"] for turn in turns[2:]]
    finally:
        answer.set()
    assert [stack.api.ended(turn)["answer"] for turn in turns] == ["Seen."] * 4
