import asyncio
import itertools
import os
import resource
import threading

import aiohttp
import pytest

from offpath.testing import Ask, Say

from .steps import TORCH, cancel, request_calls, restart, settle

READERS = int(os.environ.get("OFFPATH_TEST_READERS", 600))


def until(kind, events):
    """Read up to and including the first event of a kind, and hang up."""
    seen = []
    for event in events:
        seen.append(event)
        if event.type == kind:
            events.close()
    return seen


def text_of(events):
    return "".join(event.data["text"] for event in events if event.type == "text")


def test_one_ordered_log_holds_status_calls_progress_and_text(cluster, api, name):
    message, _ = cluster.script(Ask(("report_progress", {"gate": name})), Say("Line one.\n\nLine ✓ two.", chunks=5))
    turn = api.send_turn(message, stream=True)
    until("progress", api.events(turn))
    cluster.open_gate(name)

    events = list(api.events(turn))

    assert [event.id for event in events] == list(range(1, len(events) + 1))
    kinds = [kind for kind, _ in itertools.groupby(event.type for event in events)]
    assert kinds == ["status", "step", "call", "progress", "call", "step", "text", "status", "end"]
    moves = [event.data["call"] for event in events if event.type == "call"]
    assert [(call["status"], call["result"]) for call in moves] == [
        ("queued", None),
        ("running", None),
        ("succeeded", name),
    ]
    assert text_of(events) == events[-1].data["turn"]["answer"] == "Line one.\n\nLine ✓ two."


def test_text_is_sent_only_if_asked_for(cluster, api):
    turn = api.send_turn(cluster.script(Say("Hello."))[0])

    assert [event.type for event in api.events(turn)] == ["status", "step", "status", "end"]


def test_a_stream_is_rejoined_on_a_second_api_with_no_gap_or_repeat_after_the_first_dies(tight):
    release = threading.Event()
    message, _ = tight.script(Ask(("add", {"a": 1, "b": 2})), Say("One, two and three.", chunks=6, hold=release))
    turn = tight.api.send_turn(message, stream=True)
    before = until("text", tight.api.events(turn))
    tight.apis[0].kill()
    try:
        after = tight.hasty_api.events(turn, headers={"Last-Event-ID": str(before[-1].id)})
        release.set()
        events = [*before, *after]
    finally:
        restart(tight, tight.apis[0])

    assert [event.id for event in events] == list(range(1, len(events) + 1))
    assert text_of(events) == events[-1].data["turn"]["answer"] == "One, two and three."


def test_an_open_stream_outlasts_a_restart_of_redis_and_closes_when_its_api_shuts_down(tight):
    turn, _ = request_calls(tight, ("torch", {"on": True}), ("torch", {"on": False}), client_tools=[TORCH])
    waiting = tight.api.calls_reach(turn, "needs_result", "needs_result")
    events = tight.api.events(turn, params={"after": waiting["version"] - 1})
    next(events)

    tight.redis.kill()
    restart(tight, tight.redis)
    settle(tight.hasty_api, waiting["calls"][0], "result", result="lit")
    event = next(events)
    tight.apis[0].stop()
    restart(tight, tight.apis[0])

    assert (event.id, event.data["call"]["result"], list(events)) == (waiting["version"] + 1, "lit", [])
    assert cancel(tight.api, turn)["status"] == "cancelled"


def test_a_stream_resumes_from_any_event_and_says_when_none_is_left(cluster, api):
    turn, _ = request_calls(cluster, ("add", {"a": 1, "b": 2}), stream=True)
    ids = [event.id for event in api.events(turn)]

    for last in ids[:-1]:
        assert [event.id for event in api.events(turn, params={"after": last})] == ids[last:]
    resumed = api.events(turn, params={"after": 1}, headers={"Last-Event-ID": "3"})  # As an EventSource reconnects.
    assert [event.id for event in resumed] == ids[3:]
    assert api.get(f"/v1/turns/{turn['id']}/events", headers={"Last-Event-ID": str(ids[-1])}).status_code == 204


def test_the_text_of_a_step_that_is_retried_is_taken_back(cluster, api):
    release = threading.Event()
    broken = Say("A false start", chunks=3, break_after=1, hold=release)
    turn = api.send_turn(cluster.script(broken, Say("The answer.", chunks=2))[0], stream=True)
    false_start = until("text", api.events(turn))
    release.set()

    reset, *rest = api.events(turn, params={"after": false_start[-1].id})

    assert (text_of(false_start), reset.type, reset.data["step"]) == ("A fa", "text_reset", 1)
    assert text_of(rest) == "The answer."


def test_a_long_log_is_read_whole(cluster, api):
    turn, _ = request_calls(cluster, *[("echo", {"value": number}) for number in range(180)])
    version = api.ended(turn)["version"]

    assert [event.id for event in api.events(turn)] == list(range(1, version + 1))
    assert version > 500


@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_an_open_stream_ends_with_its_turn(cluster, api, name, how):
    turn, _ = request_calls(cluster, ("torch", {"on": True}), client_tools=[TORCH], conversation_id=name)
    events = api.events(turn, params={"after": api.calls_reach(turn, "needs_result")["version"] - 1})
    assert next(events).data["status"] == "needs_input"

    cancel(api, turn) if how == "cancel" else api.delete(f"/v1/conversations/{name}")

    assert [event.type for event in events] == (["call", "status", "end"] if how == "cancel" else [])


def test_many_streams_and_long_polls_open_no_redis_connection(cluster, api):
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, READERS + 400), most_files))
    turns = [request_calls(cluster, ("torch", {"on": True}), client_tools=[TORCH])[0] for _ in range(20)]
    turns = [api.calls_reach(turn, "needs_result") for turn in turns]
    connections = len(cluster.store.client_list())

    async def read_all():
        async with aiohttp.ClientSession(cluster.url, connector=aiohttp.TCPConnector(limit=0)) as session:
            readers = [(f"/v1/turns/{turn['id']}", turn["version"]) for turn in turns] * (READERS // 2 // len(turns))
            polls = asyncio.gather(*(session.get(f"{path}?wait=100&after={after}") for path, after in readers))
            streams = await asyncio.gather(*(session.get(f"{path}/events?after={after}") for path, after in readers))
            assert len(cluster.store.client_list()) <= connections + 2
            for turn in turns:
                settle(api, turn["calls"][0], "result", result="lit")
            return [await stream.text() for stream in streams], [await poll.json() for poll in await polls]

    streams, polls = asyncio.run(read_all())

    assert [stream.count("event: end\n") for stream in streams] == [1] * (READERS // 2)
    assert [poll["calls"][0]["result"] for poll in polls] == ["lit"] * (READERS // 2)
