"""Prints format_1.jsonl. It runs a release's code and harness, from that release's checkout: see test_format_1.py."""

import io
import json
import socket
import tempfile
from pathlib import Path

import msgpack
import redis

from offpath.testing import Ask, Fail, Say
from tests.batches.steps import counts_reach, start
from tests.harness import Cluster, Receiver, wait_until


def leave_work(cluster, receiver):
    """Returns the address of each record, by name."""
    api = cluster.api

    def send(message, *replies, **fields):
        cluster.model.script(message, *replies)
        return api.send_turn(message, **fields)

    def ask(tool, **arguments):
        return Ask((tool, arguments))

    key = {"Idempotency-Key": "first"}
    made = {
        "first": api.ended(send("First", ask("look_up", order=1), Say("Sent."), conversation_id="chat", headers=key)),
        "second": api.ended(send("Second", Say("You are welcome."), conversation_id="chat")),
        "failed": api.ended(send("Failed", ask("look_up", order=2), Fail(401))),
        "approval": api.calls_reach(send("Approval", ask("refund", order=3)), "needs_approval"),
        "gated": api.calls_reach(
            send("Gated", Ask(("reserve", {"seat": 1}), ("reserve", {"seat": 2}))), "running", "queued"
        ),
        "webhook": api.ended(send("Webhook", Say("Hello."), webhook_url=receiver.url)),
    }
    batch = start(api, "label", [{"row": row} for row in range(1, 5)])
    counts_reach(api, batch, succeeded=1, running=1, queued=2)
    wait_until(lambda: [each for each in api.read("/v1/deliveries")["items"] if each["attempts"]])
    cluster.workers[0].kill()
    made["queued"] = send("Queued")
    paths = {name: f"/v1/turns/{turn['id']}" for name, turn in made.items()}
    return paths | {"batch": f"/v1/batches/{batch['id']}"}


def commands(store, key):
    match store.type(key):
        case b"string":
            yield ["SET", key, store.get(key)]
        case b"list":
            yield ["RPUSH", key, *store.lrange(key, 0, -1)]
        case b"set":
            yield ["SADD", key, *store.smembers(key)]
        case b"hash":
            yield ["HSET", key, *[part for pair in store.hgetall(key).items() for part in pair]]
        case b"zset":
            pairs = store.zrange(key, 0, -1, withscores=True, score_cast_func=bytes)
            yield ["ZADD", key, *[part for member, score in pairs for part in (score, member)]]
    if (lifetime := store.pttl(key)) > 0:
        yield ["PEXPIRE", key, b"%d" % lifetime]


def readable(part):
    try:
        return part if isinstance(part, str) else part.decode()
    except UnicodeDecodeError:
        return list(msgpack.Unpacker(io.BytesIO(part)))


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Receiver(lambda hook: 503) as receiver,
        Cluster(Path(folder), tools=[Path(__file__).with_name("tools.py")]) as cluster,
    ):
        paths = leave_work(cluster, receiver)
        shown = {name: cluster.api.read(path) for name, path in paths.items()}
        for record in shown.values():
            for field in ("links", "per_second", "seconds_left"):  # They change from one read to the next.
                record.pop(field, None)
        events = list(cluster.api.events(shown["failed"]))
        events[-1].data["turn"].pop("links", None)
        store = redis.Redis.from_url(cluster.redis_url)
        lines = [{"made_at": store.time()[0], "shown": shown, "events_of_failed": events}]
        for key in sorted(store.keys("offpath:*")):
            lines += [list(map(readable, command)) for command in commands(store, key)]
        local = {
            receiver.url.split("/")[2]: "receiver.invalid",
            cluster.url: "http://api.invalid",
            f"@{socket.gethostname()}": "@host",
            store.hget("offpath:meta", "secret").decode(): "0" * 64,
        }
    for line in map(json.dumps, lines):
        for text, stand_in in local.items():
            line = line.replace(text, stand_in)
        print(line)


if __name__ == "__main__":
    main()
