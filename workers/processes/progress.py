"""A tool's progress reports, throttled before they leave its process."""

import asyncio
import threading
from collections.abc import Callable

PERIOD = 0.1


class ProgressThrottle:
    """Passes on the first line at once, and after that the latest of each period. Any thread may report."""

    __slots__ = ("_closed", "_latest", "_lock", "_loop", "_send", "_throttled")

    def __init__(self, loop: asyncio.AbstractEventLoop, send: Callable[[str], object]) -> None:
        self._loop = loop
        self._send = send
        self._lock = threading.Lock()
        self._latest: str | None = None
        self._throttled = False
        self._closed = False

    def report(self, text: str) -> None:
        with self._lock:
            if not self._closed:
                self._latest = text
                if not self._throttled:
                    self._flush()

    def close(self) -> None:
        """A thread that outlives its call must not report under the next one in that slot."""
        with self._lock:
            self._closed = True
            self._flush()

    def _wake(self) -> None:
        with self._lock:
            self._flush()

    def _flush(self) -> None:
        text, self._latest = self._latest, None
        self._throttled = text is not None
        if text is not None:
            self._send(text)
            self._loop.call_soon_threadsafe(self._loop.call_later, PERIOD, self._wake)
