import asyncio
import os
from contextlib import suppress

import pytest
import redis

from offpath.stack.redis_server import server_command
from tests.harness import wait_until
from tests.harness.process import Process
from tests.models.conftest import connect, no_certificate_bundle, no_real_settings, stand_in  # noqa: F401

from .driver import Driver


@pytest.fixture
def server(tmp_path):
    """The URL of a Redis that no worker uses, so that the test decides the order of everything."""
    argv, url = server_command(tmp_path)
    process = Process([*argv, "--appendfsync", "no"], os.environ, tmp_path / "log")

    def answers():
        with suppress(redis.ConnectionError), redis.Redis.from_url(url) as client:
            return client.ping()

    try:
        wait_until(answers, "Redis")
        yield url
    finally:
        process.kill()


@pytest.fixture
def store(server):
    with asyncio.Runner() as runner:
        driver = Driver(server, runner.run)
        yield driver
        driver.close()


@pytest.fixture
def unlimited(store):
    """The same, with no limit in front of any queue."""
    store.redis.delete("offpath:rules")
    return store
