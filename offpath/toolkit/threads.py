"""Threads for `def` code. Unlike the standard executor's, they never keep the process from exiting."""

import asyncio
import contextlib
import contextvars
import queue
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

T = TypeVar("T")
IDLE_SECONDS = 60


class Threads:
    """Starts up to `limit` threads as they are needed, and lets idle ones go."""

    def __init__(self, limit: int = sys.maxsize) -> None:
        self._limit = limit
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def run(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        context = contextvars.copy_context()

        def job() -> None:
            settle: Callable[[], object]
            try:
                settle = partial(future.set_result, context.run(function))
            except StopIteration:  # A future cannot hold one.
                settle = partial(future.set_exception, RuntimeError("StopIteration"))
            except BaseException as error:
                settle = partial(future.set_exception, error)
            with self._lock:
                self._unfinished -= 1
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(lambda: future.done() or settle())

        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._limit:
                threading.Thread(target=self._serve, name="offpath-tool", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
        self._jobs.put(job)
        return future

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return
