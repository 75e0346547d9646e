"""Bare servers, and their logs."""

import os
import shutil
from contextlib import contextmanager, suppress

import hiredis
import redis

from offpath.stack.redis_server import server_command
from tests.harness import wait_until
from tests.harness.process import Process

TRANSACTION = [hiredis.pack_command(each) for each in [("MULTI",), ("SET", "half", 1), ("SET", "rest", 1), ("EXEC",)]]
HALF = b"".join(TRANSACTION[:2]) + TRANSACTION[2][:10]


def tear(folder, part=HALF):
    logs = folder / "appendonlydir"
    with (logs / (logs / "appendonly.aof.manifest").read_text().splitlines()[-1].split()[1]).open("ab") as log:
        log.write(part)


def as_installed_redis(argv):
    """The same server, but the Redis on PATH, which lacks one of Valkey's options."""
    at = argv.index("--rdb-version-check")
    return [shutil.which("redis-server"), *argv[1:at], *argv[at + 2 :]]


@contextmanager
def running(argv, url, folder):
    """A client of a server that is killed afterwards."""
    process = Process(argv, os.environ, folder / "server.log")

    def loaded():
        assert process.alive, process.log
        with suppress(redis.ConnectionError):
            return client.dbsize() >= 0

    try:
        with redis.Redis.from_url(url, decode_responses=True) as client:
            wait_until(loaded, "Redis")
            yield client
    finally:
        process.kill()


def write_pair(client, name):
    client.pipeline().sadd("whole", name).sadd("whole too", name).execute()


def assert_half_is_never_applied(argv, url, folder):
    """A faulty server skips it at the first start, and applies it at the second."""
    with running(argv, url, folder) as client:
        write_pair(client, "after")
    with running(argv, url, folder) as client:
        assert sorted(client.keys()) == ["whole", "whole too"]
        assert client.smembers("whole") == client.smembers("whole too") == {"before", "after"}


def mark_snapshot_as_redis_7_4(folder):
    """7.4 numbers its snapshots 12, which Valkey refuses by default. A checksum of zero is not checked."""
    [snapshot] = folder.glob("appendonlydir/*.rdb")
    snapshot.write_bytes(b"REDIS0012" + snapshot.read_bytes()[9:-8] + bytes(8))


def write_as_redis_7_4_and_tear(argv, url, folder, data):
    with running([*argv, "--aof-use-rdb-preamble", "yes"], url, folder) as client:
        write_pair(client, "before")
        client.bgrewriteaof()
        wait_until(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
    mark_snapshot_as_redis_7_4(data)
    tear(data)


def use_installed_redis(monkeypatch):
    """For the clusters that the test starts next."""

    def command(folder):
        argv, url = server_command(folder)
        return as_installed_redis(argv), url

    monkeypatch.setattr("tests.harness.cluster.server_command", command)
