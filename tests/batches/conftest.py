import asyncio

import pytest
import redis

from offpath.stack.redis_server import server_command
from offpath.store import Store
from tests.harness.process import Process

from .bench import RULES, Bench


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redis")
    argv, url = server_command(folder)
    server = Process([*argv, "--appendonly", "no"], None, folder / "log")
    yield url
    server.kill()


@pytest.fixture
def drive(redis_url):
    """Runs a coroutine function on a Bench over an empty store."""

    async def run(scenario):
        store = await Store.open(redis_url, RULES)
        try:
            with redis.Redis.from_url(redis_url, decode_responses=True) as raw:
                try:
                    await scenario(Bench(store, raw))
                    assert not raw.hget("offpath:metrics", "store_faults")
                finally:
                    raw.config_set("maxmemory", 0)
                    raw.flushall()
                    raw.function_flush()  # The library remembers its readings of memory.
        finally:
            await store.close()

    return lambda scenario: asyncio.run(run(scenario))
