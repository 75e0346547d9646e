import threading

from offpath.testing import Say
from tests.faults.support import hasten_recovery
from tests.harness import wait_until

from .steps import cancel, endings, request_calls


def statuses(turn):
    return [call["status"] for call in turn["calls"]]


def shortest_span(times, count):
    """The least time, in milliseconds, that any `count` of these took."""
    times = sorted(round(time * 1000) for time in times)
    return min(last - first for first, last in zip(times, times[count - 1 :], strict=False))


def test_calls_past_a_tools_concurrency_wait_in_order_and_delay_no_other_tool(tight, name):
    api, gates = tight.api, [f"{name}-{number}" for number in range(12)]
    turn, _ = request_calls(tight, *[("hold_two_at_once", {"gate": gate}) for gate in gates])
    api.calls_reach(turn, "running", "running", *["queued"] * 10)

    assert endings(api.ended(request_calls(tight, ("add", {"a": 1, "b": 2}))[0])) == ["succeeded"]
    tight.open_gate(gates[0])
    moved = api.turn_when(turn, lambda turn: statuses(turn)[0] == "succeeded" and statuses(turn).count("running") == 2)
    cancel(api, turn)

    assert statuses(moved) == ["succeeded", "running", "running", *["queued"] * 9]
    wait_until(lambda: not tight.store.keys("offpath:*:tool.hold_two_at_once*"), "the slots to be freed")
    assert not any(map(tight.ledger, gates[3:]))


def test_the_slots_of_a_dead_worker_are_freed_and_no_more(tight, name):
    turn, _ = request_calls(tight, *[("hold_two_at_once", {"gate": name})] * 5)
    tight.api.calls_reach(turn, "running", "running", "queued", "queued", "queued")
    wait_until(lambda: tight.ledger(name) == ["start"] * 2)

    recovered = hasten_recovery(tight)
    for worker in tight.workers:
        worker.kill()
        worker.start()
    wait_until(recovered)

    tight.api.calls_reach(turn, "interrupted", "interrupted", "running", "running", "queued")
    tight.open_gate(name)
    assert endings(tight.api.ended(turn)) == ["worker_lost"] * 2 + ["succeeded"] * 3


def test_a_thread_that_outlives_its_timeout_keeps_its_slot(cluster, api, name):
    turn, _ = request_calls(cluster, ("outlive", {"gate": name}), ("outlive", {"gate": name}))
    api.calls_reach(turn, "interrupted", "queued")
    assert api.ended(request_calls(cluster, ("add", {"a": 1, "b": 2}))[0])["answer"] == "Done."
    assert cluster.ledger(name) == ["start"]

    cluster.open_gate(name)

    assert api.ended(turn)["calls"][0]["late_outcome"] == {"result": name, "error": None}


def test_a_tools_rate_holds_in_every_span(tight, name):
    turn, _ = request_calls(tight, *[("three_a_second", {"name": name})] * 5)

    calls = [event.data for event in tight.api.events(turn) if event.type == "call"]

    assert shortest_span([event["at"] for event in calls if event["call"]["status"] == "running"], 4) >= 1000
    assert len(tight.ledger(name)) == 5


def test_the_models_concurrency_and_rate_hold(tight):
    release = threading.Event()
    scripted = [tight.script(Say("Hello.", hold=release)) for _ in range(15)]
    turns = [tight.api.send_turn(message) for message, _ in scripted]

    wait_until(lambda: all(script.requests for _, script in scripted[:2]))
    assert tight.store.zcard("offpath:gate:model:chat") == 13
    release.set()

    starts = [event.data["at"] for turn in turns for event in tight.api.events(turn) if event.type == "step"]
    assert (len(starts), shortest_span(starts, 13) >= 1000) == (15, True)


def test_a_tool_waits_for_a_worker_of_its_queue_which_takes_no_other_work(tight, name):
    turn, _ = request_calls(tight, ("hold_on_gpu", {"gate": name}), ("add", {"a": 1, "b": 2}))
    tight.api.calls_reach(turn, "queued", "succeeded")

    worker = tight.offpath("worker", "--queues", "gpu", env={"OPENAI_API_KEY": "", "OFFPATH_MODEL_BASE_URL": ""})
    tight.api.calls_reach(turn, "running", "succeeded")

    [queues] = wait_until(lambda: [each for each in tight.store.hvals("offpath:consuming") if ".gpu." in each])
    assert all(".gpu." in queue for queue in queues.split())
    tight.open_gate(name)
    assert endings(tight.api.ended(turn)) == ["succeeded", "succeeded"]
    assert worker.stop() == 0
