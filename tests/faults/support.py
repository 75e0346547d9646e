import json
from contextlib import suppress
from pathlib import Path

import redis

from offpath.testing import Ask, Say
from tests.harness import wait_until
from tests.harness.cluster import TOOLS

ALL_TOOLS = (TOOLS, Path(__file__).with_name("tools.py"))


def send_calls(cluster, *calls, api=None, **fields):
    """Start a turn that makes these calls, and whose answer is what the model was told of them."""
    message, _ = cluster.script(Ask(*calls), lambda request: Say(json.dumps(request.results)))
    return (api or cluster.api).send_turn(message, **fields)


def start_calls(cluster, *calls, **fields):
    turn = send_calls(cluster, *calls, **fields)
    return cluster.api.calls_reach(turn, *["running"] * len(calls))


def outcomes(turn):
    return [(call["status"], call["attempts"]) for call in turn["calls"]]


def wait_for_redis(cluster):
    def answers():
        with suppress(redis.RedisError):
            return cluster.store.dbsize() >= 0

    wait_until(answers, "Redis")


def wait_for_readiness(api, status):
    def check():
        response = api.get("/readyz")
        return response.status_code == status and response.json()

    return wait_until(check, f"/readyz to answer {status}")


def hasten_recovery(cluster):
    """Make it look as if the workers known now, which must all be dead, fell silent long ago."""
    dead = cluster.store.zrange("offpath:workers", 0, -1)

    def missed():
        cluster.store.hset("offpath:meta", "steady_since", 0)
        cluster.store.zadd("offpath:workers", dict.fromkeys(dead, 0), xx=True)
        return not any(score is not None for score in cluster.store.zmscore("offpath:workers", dead))

    return missed
