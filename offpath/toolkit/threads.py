"""Threads for `def` code. Unlike the standard executor's, they never keep the process from exiting."""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
IDLE_SECONDS = 60


class Threads:
    """Starts up to `limit` threads as they are needed, and lets idle ones go."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def submit(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        """`function` must not raise: an exception such as StopIteration cannot pass through a future."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        context = contextvars.copy_context()

        def job() -> None:
            value = context.run(function)
            with self._lock:
                self._unfinished -= 1
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_settle, future, value)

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


def _settle(future: "asyncio.Future[Any]", value: object) -> None:
    if not future.done():
        future.set_result(value)
