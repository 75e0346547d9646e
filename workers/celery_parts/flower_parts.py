"""The pages and the event reader of Flower, where its own would mislead about Offpath or be slow to recover."""

import logging
import time
from collections.abc import Iterable
from typing import Any

from celery.events import EventReceiver
from flower.api.control import TaskRevoke
from flower.api.tasks import GetQueueLengths
from flower.events import Events
from flower.views.broker import BrokerView
from flower.views.monitor import Metrics
from flower.views.workers import WorkerView
from redis.asyncio import Redis
from tornado import web

from offpath.store.connection import RECONNECT_PAUSE

log = logging.getLogger("offpath.flower")


class EventReader(Events):  # type: ignore[misc]
    """Events that nobody listens to are gone, so it does not back off as Flower's own does."""

    def run(self) -> None:
        listening = True
        while True:
            try:
                with self.capp.connection_for_read() as connection:
                    connection.connect()
                    listening = True
                    EventReceiver(connection, {"*": self.on_event}, app=self.capp).capture()
            except Exception as error:
                if listening:
                    log.warning("Flower cannot reach Redis (%s), and will keep trying.", type(error).__name__)
                listening = False
                time.sleep(RECONNECT_PAUSE)


class _Broker:
    """Counts ready work, not messages: work that is claimed out of order leaves its message behind for a while."""

    def __init__(self, url: str) -> None:
        self._url = url

    async def queues(self, names: Iterable[str]) -> list[dict[str, object]]:
        async with Redis.from_url(self._url, socket_timeout=2) as redis:
            return [{"name": name, "messages": await redis.zcard(f"offpath:ready:{name}")} for name in names]


class _CountsOurQueues:
    settings: dict[str, Any]

    def get_broker(self) -> _Broker:
        return _Broker(self.settings["redis_url"])


class _BrokerPage(_CountsOurQueues, BrokerView):  # type: ignore[misc]
    pass


class _QueueLengths(_CountsOurQueues, GetQueueLengths):  # type: ignore[misc]
    pass


class _WorkerPage(WorkerView):  # type: ignore[misc]
    def render(self, template: str, **values: Any) -> None:
        super().render(template, **values | {"read_only": True})  # Every control on it would be refused.


class _Metrics(Metrics):  # type: ignore[misc]
    get = web.authenticated(Metrics.get)  # They name the tools.


class _Revoke(TaskRevoke):  # type: ignore[misc]
    @web.authenticated
    async def post(self, task_id: str) -> None:
        if not task_id.startswith(("call_", "turn_")):
            raise web.HTTPError(400, "Only a call or a model step can be revoked.")
        await super().post(task_id)
        state = self.application.events.state
        task = state.tasks.get(task_id)
        if task and task.state == "RETRY":  # It waits in Redis, so no worker will report its end.
            event = {"type": "task-revoked", "uuid": task_id, "hostname": task.worker.hostname, "clock": task.clock}
            state.event(event | dict.fromkeys(("timestamp", "local_received"), time.time()))


PAGES = [
    ("/broker", _BrokerPage),
    ("/api/queues/length", _QueueLengths),
    ("/worker/(.+)", _WorkerPage),
    ("/metrics", _Metrics),
    ("/api/task/revoke/(.+)", _Revoke),
]
