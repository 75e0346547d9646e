"""A call as a Celery task. The tracer runs around the tool, in its own thread or task, and sees its real outcome."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import getpid
from typing import Any

from celery import exceptions, signals
from celery.app import trace

from offpath import jsontext
from offpath.toolkit import Context, ToolError
from offpath.toolkit.results.outcome import log_fault, sole_cause
from offpath.toolkit.running.runner import STOPPED, Attempt, Ending

from .own_app import OwnApp


class CallTasks:
    def __init__(self, hostname: str) -> None:
        self._hostname = hostname
        self._app = OwnApp()
        self._tracers: dict[str, Callable[..., object]] = {}
        logging.getLogger("celery.app.trace").disabled = True  # It logs results and exceptions' messages.
        logging.getLogger("celery.utils.dispatch.signal").addFilter(_log_without_message)

    @contextmanager
    def worker_process(self) -> Iterator[None]:
        """Integrations such as OpenTelemetry's set themselves up on these signals."""
        signals.worker_process_init.send(sender=None)
        try:
            yield
        finally:
            signals.worker_process_shutdown.send(sender=None, pid=getpid(), exitcode=0)

    def trace(self, name: str, ctx: Context, attempt: Attempt, timed_out: Callable[[], bool]) -> Ending:
        endings: list[Ending] = []

        def body() -> object:
            endings.append(attempt())
            return _as_celery_sees(endings[0], timed_out())

        request = {"id": ctx.call_id, "hostname": self._hostname, "retries": ctx.attempt - 1, "offpath_body": body}
        request["delivery_info"] = {}  # A task that the tool sends may look for a priority there.
        (self._tracers.get(name) or self._build(name))(ctx.call_id, (ctx.call_id,), {}, request)
        return endings[0]

    def _build(self, name: str) -> Callable[..., object]:
        options = {"bind": True, "shared": False, "lazy": False, "ignore_result": True, "throws": (ToolError,)}
        task = self._app.task(name=f"tool.{name}", **options)(_run_body)
        # Looked up now, since Sentry replaces it.
        self._tracers[name] = trace.build_tracer(task.name, task, self._app.loader, self._hostname, app=self._app)
        return self._tracers[name]


def _log_without_message(record: logging.LogRecord) -> bool:
    """Celery quotes what a signal's handler raised, and handlers are given results."""
    if error := record.exc_info and record.exc_info[1]:
        log_fault("A Celery signal handler", error)
    return not error


def _run_body(task: Any, call_id: str) -> object:
    return task.request.offpath_body()


def _as_celery_sees(ending: Ending, timed_out: bool) -> object:
    outcome, error = ending.outcome, ending.error and sole_cause(ending.error)
    if timed_out:
        raise exceptions.SoftTimeLimitExceeded
    if outcome.result is not None:
        listening = signals.task_success.receivers or signals.task_postrun.receivers
        return jsontext.loads(outcome.result) if listening else None
    if ending is STOPPED or outcome.error is None:  # Cancelled, or deferred.
        raise exceptions.Ignore
    if outcome.status == "retry":
        raise exceptions.Retry(exc=error, when=outcome.delay)
    if isinstance(error, Exception):
        raise error
    if outcome.error["code"] == "tool_error":
        raise ToolError(outcome.error["message"])
    raise RuntimeError(outcome.error["message"])
