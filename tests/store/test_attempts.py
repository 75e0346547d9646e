"""Which attempt a retry takes over, in any order of events."""

import asyncio
import random

import pytest

from offpath.store.attempts import Attempts

from .driver import Driver


@pytest.mark.parametrize("seed", range(5))
def test_each_retry_gets_a_lost_turn_that_nobody_else_has_and_is_safe_to_repeat(server, seed):
    chance = random.Random(seed)
    with asyncio.Runner() as runner:
        driver = Driver(server, runner.run)
        store, held, lost = Attempts(driver), [], {}  # `lost` gives each turn's request, and its last count.
        for number in range(150):
            attempt = {"token": str(number), "request": chance.choice("ab"), "process": "api", "count": 0}
            move = chance.choice(["begin", "end", "end", "retry"])
            if move == "begin":
                turn = driver.new_turn(f"chat{number}", "queue", False, False) | {"attempt": attempt}
                held.append(attempt | {"turn": runner.run(driver.turns.accept(turn))[0]})
            elif move == "end" and held:
                ending = held.pop(chance.randrange(len(held))) | {"outcome": chance.choice(["lost", "answered"])}
                runner.run(store.report(None, [ending]))
                if ending["outcome"] == "lost":
                    lost[ending["turn"]] = ending["request"], ending["count"]
            elif move == "retry" and lost:
                request, count = chance.choice([*lost.values()])
                attempt |= {"request": request, "count": count + 1}
                turn_id = runner.run(store.take_over(attempt, None))["turn"]
                assert lost.pop(turn_id) == (request, count)
                held.append(attempt | {"turn": turn_id})
        runner.run(store.report(None, [attempt | {"outcome": "answered"} for attempt in held]))
        assert not driver.redis.keys("offpath:held:*")
        assert sum(map(driver.redis.zcard, driver.redis.keys("offpath:lost:*"))) == len(lost)
        driver.close()
