"""Flower, Celery's monitor, limited to watching and revoking, and closed to requests from other sites."""

import logging
import os
import re
import signal
from typing import Any
from urllib.parse import urlsplit

from flower.app import Flower
from flower.options import options
from flower.urls import settings as web_settings
from tornado.httputil import HTTPHeaders, HTTPServerRequest
from tornado.ioloop import IOLoop, PeriodicCallback
from tornado.web import OutputTransform, RequestHandler

from offpath.errors import SetupError
from offpath.net.ports import free_port, is_loopback
from offpath.settings import Settings

from .celery_parts.app import make_app
from .celery_parts.flower_parts import PAGES, EventReader

MAX_TASKS = 10_000  # Holds Flower's memory near 128 MB.
OFFLINE_WORKER_SECONDS = 300  # A worker has a new name at each start, so the old ones would pile up.
INSPECT_MILLISECONDS = 1000


def serve(settings: Settings, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT. Raises SetupError."""
    if settings.flower_auth:
        if not re.fullmatch(r"[!-9;-~]+:[ -~]+", settings.flower_auth):
            raise SetupError("OFFPATH_FLOWER_AUTH: write it as user:password, in ASCII.")
        options.basic_auth = [settings.flower_auth]
    elif not is_loopback(host):
        raise SetupError(f"Flower would be open to the network on {host}. Set OFFPATH_FLOWER_AUTH to user:password.")
    # Without a password, Flower's own revoke button needs this. _refusal blocks the rest of what it allows.
    os.environ["FLOWER_UNAUTHENTICATED_API"] = "true"
    port = free_port(host, port)
    options.purge_offline_workers = OFFLINE_WORKER_SECONDS
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)  # It warns whenever no worker is up yet.

    app = make_app(settings)
    events = EventReader(app, IOLoop.current(), enable_events=False, max_tasks_in_memory=MAX_TASKS)
    flower = _GuardedFlower(
        options, app, events, transforms=[_SameOriginOnly], redis_url=settings.redis_url, **web_settings
    )
    flower.add_handlers(".*", PAGES)
    PeriodicCallback(flower.inspect_new_workers, INSPECT_MILLISECONDS).start()
    flower.listen(port, host)
    # It holds nothing worth saving, and its threads would wait for a Redis that may be gone.
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    events.start()
    flower.update_workers()
    IOLoop.current().start()


def _refusal(request: HTTPServerRequest, has_password: bool) -> str | None:
    # DNS rebinding: another site can point its own name at 127.0.0.1, and would then count as the same origin.
    if not has_password and not is_loopback(request.host_name.strip("[]")):
        return "Without OFFPATH_FLOWER_AUTH, Flower answers only to localhost."
    origin = request.headers.get("Origin")
    if origin and urlsplit(origin).netloc != request.host and request.headers.get("Sec-Fetch-Site") != "same-origin":
        return "Flower takes no requests from other sites."
    # Its other controls would send made-up tasks, or change queues and pools behind the worker's back.
    if request.method not in ("GET", "HEAD") and not request.path.startswith(("/api/task/revoke/", "/tasks/datatable")):
        return "In Offpath, Flower can only watch and revoke."
    return None


class _GuardedFlower(Flower):  # type: ignore[misc]
    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        if reason := _refusal(request, bool(self.options.basic_auth)):
            return self.get_handler_delegate(request, _Forbidden, {"reason": reason})
        return super().find_handler(request, **kwargs)

    def inspect_new_workers(self) -> None:
        """Flower asks only at its start, and would not know the queues of a worker that came later."""
        for name, worker in self.events.state.workers.items():
            if worker.alive and "active_queues" not in self.workers.get(name, ()):
                self.update_workers(name)

    def log_request(self, handler: RequestHandler) -> None:
        """Stay quiet: an open page polls every second."""


class _Forbidden(RequestHandler):
    def initialize(self, reason: str) -> None:
        self._why = reason

    def check_xsrf_cookie(self) -> None:
        """Skipped: `prepare` refuses the request anyway, with a clearer reason."""

    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain")
        self.finish(self._why)


class _SameOriginOnly(OutputTransform):
    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        headers.pop("Access-Control-Allow-Origin", None)
        headers["X-Frame-Options"] = "DENY"
        return status_code, headers, chunk
