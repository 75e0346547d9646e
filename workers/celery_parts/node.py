"""The worker as Celery's tools see it: its heartbeat events, and its answers to `inspect` and `control`."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Mapping
from typing import Any

from celery import Celery, bootsteps
from celery.concurrency.base import BasePool
from celery.utils.sysinfo import load_average
from celery.worker import control, state
from celery.worker.consumer import Consumer, Events
from kombu import Queue
from kombu.utils.functional import maybe_list
from redis.exceptions import OutOfMemoryError

from offpath.store.connection import RECONNECT_PAUSE, without_password

from ..job import Job, Worker

HEARTBEAT_PERIOD = 2.0
_TASKS = ("offpath.call", "offpath.delivery", "offpath.step")
# These would change queues, limits or the pool behind the store's back.
_UNSUPPORTED = (
    "add_consumer cancel_consumer rate_limit time_limit pool_grow pool_shrink pool_restart autoscale "
    "revoke_by_stamped_headers"
)


class Node:
    """Celery's own worker, in a thread. Work never waits on it, so its reconnects cost nothing."""

    def __init__(self, app: Celery, worker: Worker, jobs: Mapping[str, Job[Any]], slots: Mapping[str, int]) -> None:
        self.failed = False
        self._app = app
        self._worker = worker
        self._jobs = jobs
        self._slots = slots
        self._loop = asyncio.get_running_loop()

    def start(self) -> None:
        self._app.conf.task_queues = [Queue(name) for name in self._slots]
        self._app.steps["consumer"].add(_Heart)
        self._app.store_is_full = self._store_is_full
        self._register_commands()
        threading.Thread(target=self._run, name="offpath-celery", daemon=True).start()

    def _run(self) -> None:
        try:
            controller = self._app.WorkController(
                hostname=self._worker.id,
                pool_cls=BasePool,
                consumer_cls=_Consumer,
                concurrency=sum(self._slots.values()),
                prefetch_multiplier=0,  # It consumes no tasks.
                without_mingle=True,
                without_gossip=True,
                without_heartbeat=True,
                jobs=self._jobs,
            )
            controller.start()
            self.failed = bool(controller.exitcode)
        except Exception:
            self.failed = True
            raise
        finally:
            os.kill(os.getpid(), signal.SIGTERM)  # `celery control shutdown` drains, as SIGTERM does.

    def _store_is_full(self) -> bool:
        return asyncio.run_coroutine_threadsafe(self._worker.store.memory(), self._loop).result().level == "full"

    def _register_commands(self) -> None:
        ids = {"variadic": "task_id", "signature": "[id1 [id2 [... [idN]]]]"}
        control.control_command(name="revoke", **ids)(self._revoke)
        control.control_command(name="terminate", args=[("signal", str)], **ids)(self._revoke)
        control.inspect_command(name="active")(lambda *_, **__: [self._describe(job) for job in self._snapshot()])
        control.inspect_command(name="query_task", variadic="ids")(self._query)
        control.inspect_command(name="registered")(lambda *_, **__: _TASKS)
        control.inspect_command(name="stats")(self._stats)
        for name in _UNSUPPORTED.split():
            control.control_command(name=name)(lambda *_, **__: control.nok("Offpath's settings decide this."))

    def _revoke(self, _: object, task_id: Any, **__: object) -> Any:
        """Cancel the call, or a step's turn."""
        for uuid in map(str, maybe_list(task_id)):
            self._loop.call_soon_threadsafe(self._worker.store.work.revoke, uuid.partition(".")[0])
        return control.ok("cancelled")

    def _query(self, _: object, ids: Any, **__: object) -> dict[str, Any]:
        wanted = set(maybe_list(ids))
        found = (job for job in self._snapshot() if job.claim["task_id"] in wanted)
        return {job.claim["task_id"]: ("active", self._describe(job)) for job in found}

    def _stats(self, panel: Any, **_: object) -> Any:
        stats = control.stats(panel)
        # For a socket, Celery gives the whole URL here, with its password.
        stats["broker"]["hostname"] = without_password(self._worker.store.url)
        return stats

    def _snapshot(self) -> list[Job[Any]]:
        return list(self._jobs.values())

    def _describe(self, job: Job[Any]) -> dict[str, Any]:
        return {
            "id": job.claim["task_id"],
            "name": job.claim["label"],
            "type": job.claim["task"],
            "args": [],
            "kwargs": {},
            "hostname": self._worker.id,
            "time_start": job.started,
            "acknowledged": True,
            "delivery_info": {"exchange": "", "routing_key": job.claim["queue"]},
            "worker_pid": os.getpid(),
        }


class _Consumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, connection: Any) -> Any:
        """Celery's own backs off to 30 s, and a revoke sent meanwhile is lost. The store logs the outage."""
        return connection.ensure_connection(interval_start=RECONNECT_PAUSE, interval_step=0)

    def on_connection_error_after_connected(self, error: Exception) -> None:
        """A full Redis refuses Celery's first write. Left alone, it would try and log that five times a second."""
        super().on_connection_error_after_connected(error)
        while isinstance(error, OutOfMemoryError):
            time.sleep(1)
            if not self.app.store_is_full():
                return


class _Heart(bootsteps.StartStopStep):  # type: ignore[misc]
    """As Celery's, but counting this pool's jobs."""

    requires = (Events,)

    def __init__(self, consumer: Any, jobs: Mapping[str, Job[Any]], **options: Any) -> None:
        super().__init__(consumer, **options)
        self._jobs = jobs
        self._timer: Any = None

    def start(self, consumer: Any) -> None:
        self._send(consumer, "worker-online")
        self._timer = consumer.timer.call_repeatedly(HEARTBEAT_PERIOD, self._send, (consumer, "worker-heartbeat"))

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()

    def _send(self, consumer: Any, event: str) -> None:
        if consumer.event_dispatcher:
            figures = {"active": len(self._jobs), "processed": state.all_total_count[0], "loadavg": load_average()}
            consumer.event_dispatcher.send(event, freq=HEARTBEAT_PERIOD, **figures, **state.SOFTWARE_INFO)
