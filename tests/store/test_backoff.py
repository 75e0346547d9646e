"""The shared back-off, on a simulated clock: every time here is exact, and none is waited for."""

import random

import pytest

from offpath.models.failures import Refusal

from .driver import BOUNDS
from .simulation import Simulation, bucket, capped, down, sliding, window

UNAVAILABLE = "Waiting for the model, which is unavailable…"
# A model that may or may not tell how long to wait, and the seconds that it needs for 500 requests.
LIMITED = {
    "10 a second": (lambda tells: bucket(10, tells), 50),
    "10 in each second": (lambda tells: window(10, 1, tells), 50),
    "10 in any second": (lambda tells: sliding(10, 1, tells), 50),
    "100 a second": (lambda tells: bucket(100, tells), 5),
    "200 in each minute": (lambda tells: window(200, 60, tells), 120),
    "20 at once": (lambda tells: capped(20, 5, tells), 125),
    "5 at once, by 503": (lambda tells: capped(5, 1, tells, status=503), 100),
}


@pytest.mark.parametrize("tells", [False, True], ids=["bare", "Retry-After"])
@pytest.mark.parametrize("limit", LIMITED)
def test_a_burst_completes_near_the_models_pace_with_few_wasted_requests(server, limit, tells):
    model, needs = LIMITED[limit]
    world = Simulation(server, model(tells))
    world.send(500, over=1)
    world.run()
    assert len(world.answered) == 500
    assert len(world.requests) < 1.5 * 500
    assert max(world.answered.values()) < 1.3 * needs


@pytest.mark.parametrize("seconds", [17, 600])
def test_an_outage_gets_a_trickle_of_probes_and_work_resumes_soon_after(server, seconds):
    world = Simulation(server, down(0, seconds))
    turns = world.send(200, over=10, bounds=BOUNDS | {"turn_timeout": 5000})
    world.run()
    assert sum(time < seconds for time, _ in world.requests) < 15 + seconds / 3
    assert max(world.answered[turn] for turn in turns) < seconds + 8
    assert world.redis.keys("offpath:gate*") == []


def test_steps_give_up_after_15_minutes_even_if_they_never_sent_a_request(server):
    world = Simulation(server, down(0, 10_000))
    turns = world.send(400, over=1)
    world.run()
    asked = {turn for _, turn in world.requests}
    assert turns[0] in asked and turns[-1] not in asked
    for turn in map(world.turn, turns):
        assert turn["error"]["code"] == "model_unavailable"
        assert 900 <= turn["ended_at"] - turn["created_at"] < 901
        assert ("PRIVATE" in turn["error"]["message"]) == (turn["id"] in asked)
    _, waiting, _ = world.statuses(turns[-1])
    assert (waiting["status_text"], waiting["reason"]) == (UNAVAILABLE, "model_unavailable")
    assert world.redis.keys("offpath:gate*") == []


def test_the_working_clock_goes_on_after_a_wait(server):
    world = Simulation(server, down(0, 100, latency=50))
    [turn] = world.send(bounds=BOUNDS | {"turn_timeout": 5000})
    ended = world.run().turn(turn)
    assert ended["error"]["code"] == "turn_timeout"
    assert ended["ended_at"] - ended["created_at"] == pytest.approx(world.requests[-1][0] + 5, abs=0.01)


def test_steps_already_at_a_configured_limit_are_told_of_an_outage_and_give_up(server):
    world = Simulation(server, down(2, 10_000), concurrency=5, model_retry_time=30)
    last = world.send(450)[-1]
    assert world.run(until=4).turn(last)["status_text"] == UNAVAILABLE
    assert world.run(until=34).turn(last)["error"]["code"] == "model_unavailable"


def test_steps_at_a_configured_limit_do_not_give_up_over_an_outage_that_has_passed(server):
    world = Simulation(server, down(0, 2, latency=500), concurrency=1, model_retry_time=200)
    turns = world.send(6, bounds=BOUNDS | {"turn_timeout": 600_000})
    world.at(150, lambda: world.redis.delete("offpath:backoff:model"))  # It expires on Redis's own clock.
    assert set(world.run().answered) == set(turns)


def test_steps_that_were_queued_before_a_back_off_began_wait_for_it_too(server):
    world = Simulation(server, down(0, 10))
    world.send(5)
    world.run(until=0.01)
    world.claiming = False
    queued = world.send(100, at=0.01)
    world.run(until=1)
    world.claiming = True
    world.run(until=9)
    assert len(world.requests) < 15
    assert world.turn(queued[-1])["status_text"] == UNAVAILABLE
    assert len(world.run().answered) == 105


@pytest.mark.parametrize("share", [0, 0.02])
def test_a_healthy_model_is_not_slowed_by_stray_errors(server, share):
    dice = random.Random(1)
    world = Simulation(server, lambda *_: Refusal(500, "") if dice.random() < share else 2)
    world.send(500, over=1)
    first_tries = {turn: time for time, turn in reversed(world.run().requests)}
    assert first_tries == world.accepted
    assert len(world.answered) == 500


@pytest.mark.parametrize("status", [429, 503])
def test_errors_that_slowing_down_does_not_cure_do_not_bring_work_to_a_halt(server, status):
    dice = random.Random(1)
    world = Simulation(server, lambda *_: Refusal(status, "") if dice.random() < 0.3 else 1)
    world.send(500, over=1)
    assert len(world.run().answered) == 500
    assert world.now < 120


@pytest.mark.parametrize(("count", "status", "most_delay"), [(1, 500, 0), (1, 429, 0), (30, 500, 3)])
def test_poisonous_requests_do_not_hold_other_turns_back(server, count, status, most_delay):
    world = Simulation(server, lambda _, turn: Refusal(status, "") if turn in poisonous else 1, model_retry_time=120)
    poisonous = world.send(count)
    others = world.send(20, at=30, over=60)
    assert max(world.run().waits(others)) <= 1.001 + most_delay
    assert {world.turn(turn)["status"] for turn in poisonous} == {"failed"}


@pytest.mark.parametrize(
    ("model", "concurrency"),
    [(lambda: bucket(10), None), (lambda: capped(10, 1, status=503), None), (lambda: lambda *_: 1, 10)],
    ids=["rate limited", "overloaded", "a configured limit"],
)
def test_a_step_that_failed_does_not_wait_for_another_tenants_backlog(server, model, concurrency):
    usual = model()

    def refuse_once(now, turn):
        return Refusal(503, "") if turn == quiet and len(tries(turn)) == 1 else usual(now, turn)

    def tries(turn):
        return [time for time, each in world.requests if each == turn]

    world = Simulation(server, refuse_once, concurrency)
    world.send(400, over=1, tenant="busy")
    [quiet] = world.send(at=10)

    assert world.run().waits([quiet])[0] < 8 < max(world.answered.values()) - 30
    assert world.redis.keys("offpath:gate*") == []


def test_turns_that_are_always_rate_limited_do_not_take_the_probes_of_others(server):
    world = Simulation(server, lambda _, turn: Refusal(429, "") if turn in poisonous else 1, model_retry_time=120)
    poisonous = world.send(30, tenant="other")
    others = world.send(20, at=30, over=60)
    assert max(world.run().waits(others)) < 10


def test_a_spent_account_reaches_the_steps_behind_a_back_off_quickly(server):
    world = Simulation(server, lambda now, _: Refusal(429 if now < 10 else 402, ""))
    turns = world.send(100, over=1)
    world.run(until=30)
    assert {world.turn(turn)["error"]["code"] for turn in turns} == {"model_quota"}


def test_the_back_off_ends_once_the_model_has_been_well_for_a_while(server):
    world = Simulation(server, down(0, 5))
    world.send(10)
    world.send(at=30)
    burst = world.send(300, at=31)
    assert max(world.run().waits(burst)) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("refusal", "settings", "requests", "seconds"),
    [
        (Refusal(503, ""), {"model_retries": 0}, 1, 1),
        (Refusal(503, ""), {"model_retries": 2}, 3, 3),
        (Refusal(503, ""), {"model_retries": 40}, 41, 3000),
        (Refusal(503, ""), {"model_retries": 2, "model_retry_time": 900}, 3, 3),
        (Refusal(503, ""), {"model_retries": 40, "model_retry_time": 3}, 3, 4),
        (Refusal(503, ""), {"model_retry_time": 0}, 1, 1),
        (Refusal(429, "", retry_after=1000), {}, 1, 1),
        (Refusal(501, ""), {}, 6, 20),
    ],
)
def test_retries_end_as_the_settings_and_the_fault_say(server, refusal, settings, requests, seconds):
    world = Simulation(server, lambda *_: refusal, **settings)
    [turn] = world.send()
    assert (world.run().turn(turn)["status"], len(world.requests)) == ("failed", requests)
    assert world.now < seconds
