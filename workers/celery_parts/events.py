"""Celery's task events, for Flower: a name, an outcome and a duration, and never an argument or a result."""

import os
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from itertools import groupby
from typing import Any

from kombu import Connection, Exchange, Producer
from kombu.clocks import LamportClock

from offpath import jsontext
from offpath.store.work import Outcome, failure_code

from ..job import Job
from .broker import EVENT_EXCHANGE, broker_connection

FLUSH_PERIOD = 0.2
MAX_BUFFERED = 100_000
MAX_IN_A_MESSAGE = 2000
_NO_ARGUMENTS = {"args": "()", "kwargs": "{}"}  # `celery events --dump` fails without the fields.

Event = dict[str, Any]


class TaskEvents:
    """Sent in bundles by a thread. They are only for monitoring, so any that Redis cannot take are dropped."""

    def __init__(self, redis_url: str, hostname: str) -> None:
        self.clock = LamportClock()
        self.totals: dict[str, int] = defaultdict(int)  # Jobs started, by display name.
        self._redis_url = redis_url
        self._hostname = hostname
        self._buffer: deque[Event] = deque(maxlen=MAX_BUFFERED)
        self._due = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._publish_forever, name="offpath-events", daemon=True)
        self._thread.start()

    def started(self, job: Job[Any]) -> None:
        claim, when = job.claim, job.started
        uuid = claim["task_id"]
        self.totals[claim["display_name"]] += 1
        self.add(
            {"type": "task-received", "uuid": uuid, "timestamp": when, "name": claim["display_name"], **_NO_ARGUMENTS}
        )
        self._buffer.append({"type": "task-started", "uuid": uuid, "timestamp": when})

    def ended(self, job: Job[Any], outcome: Outcome | None) -> None:
        now = time.time()
        event = {"type": "task-succeeded", "uuid": job.claim["task_id"], "timestamp": now, "runtime": now - job.started}
        if job.stopped:
            event |= {"type": "task-revoked", "terminated": True}
        elif outcome is None:
            event |= {"type": "task-failed", "exception": "internal_error"}
        elif outcome["status"] in ("retry", "lost", "declined", "needs_approval"):
            event |= {"type": "task-retried", "exception": failure_code(outcome) or outcome["status"]}
        elif code := failure_code(outcome):
            event |= {"type": "task-failed", "exception": code}
        self.add(event)

    def add(self, event: Event) -> None:
        self._buffer.append(event)
        if not self._due.is_set():
            self._due.set()

    def close(self) -> None:
        self._closing.set()
        self._due.set()
        self._thread.join(1)

    def _publish_forever(self) -> None:
        connection = None
        closing = False
        while not closing:
            self._due.wait()
            closing = self._closing.wait(FLUSH_PERIOD)
            self._due.clear()
            try:
                connection = connection or broker_connection(self._redis_url).ensure_connection(max_retries=1)
                while self._buffer:
                    count = min(len(self._buffer), MAX_IN_A_MESSAGE)
                    self._publish(connection, [self._buffer.popleft() for _ in range(count)])
                if closing:
                    self._publish(connection, [{"type": "worker-offline"}])
            except Exception:
                with suppress(Exception):
                    connection and connection.collect()
                connection = None

    def _publish(self, connection: Connection, events: list[Event]) -> None:
        last = self.clock.adjust(self.clock.value + len(events))
        common = {"hostname": self._hostname, "pid": os.getpid(), "timestamp": time.time()}
        stamped = [{**common, **event, "clock": tick} for tick, event in enumerate(events, last - len(events))]
        producer = Producer(connection.default_channel, Exchange(EVENT_EXCHANGE, "fanout"))
        for group, bundle in groupby(stamped, lambda event: event["type"].partition("-")[0]):
            body = jsontext.dumps(list(bundle))
            producer.publish(body, f"{group}.multi", content_type="application/json", content_encoding="utf-8")
