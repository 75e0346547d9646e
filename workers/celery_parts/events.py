"""Celery's task events, for Flower: a name, an outcome and a duration, and never an argument or a result."""

import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.events.event import get_exchange
from celery.utils.time import utcoffset
from celery.worker import state
from kombu import Producer

from offpath import jsontext
from offpath.store.work import Outcome, failure_code

from ..job import Job

FLUSH_PERIOD = 0.2
MOST_BUFFERED = 100_000
MOST_IN_A_MESSAGE = 2000

Event = dict[str, Any]


class TaskEvents:
    """Sent in bundles by a thread. They are only for show, so any that Redis cannot take are dropped."""

    def __init__(self, app: Celery, hostname: str) -> None:
        self._app = app
        self._hostname = hostname
        self._buffer: deque[Event] = deque(maxlen=MOST_BUFFERED)
        self._due = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._publish_forever, name="offpath-events", daemon=True)
        self._thread.start()

    def started(self, job: Job[Any]) -> None:
        claim, when = job.claim, job.started
        uuid = claim["task_id"]
        state.total_count[claim["label"]] += 1
        state.all_total_count[0] += 1
        self.add({"type": "task-received", "uuid": uuid, "timestamp": when, "name": claim["label"]})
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
                connection = connection or self._app.connection_for_write().ensure_connection(max_retries=1)
                while self._buffer:
                    self._publish(connection, "task.multi", self._next_bundle())
                if closing:
                    self._publish(connection, "worker.offline", self._stamped([{"type": "worker-offline"}]))
            except Exception:
                with suppress(Exception):
                    connection and connection.collect()
                connection = None

    def _next_bundle(self) -> list[Event]:
        return self._stamped([self._buffer.popleft() for _ in range(min(len(self._buffer), MOST_IN_A_MESSAGE))])

    def _stamped(self, events: list[Event]) -> list[Event]:
        clock = self._app.clock
        last = clock.adjust(clock.value + len(events))
        common = {"hostname": self._hostname, "utcoffset": utcoffset(), "pid": os.getpid(), "timestamp": time.time()}
        return [{**common, **event, "clock": tick} for tick, event in enumerate(events, last - len(events))]

    def _publish(self, connection: Any, routing_key: str, events: list[Event]) -> None:
        exchange = get_exchange(connection, self._app.conf.event_exchange)
        Producer(connection, exchange, auto_declare=False).publish(
            jsontext.dumps(events),
            routing_key,
            content_type="application/json",
            content_encoding="utf-8",
            declare=[exchange],
        )
