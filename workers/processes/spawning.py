"""Starting and ending a tool process, along with any processes that it has started."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context
from typing import Any

from .messages import Receiver, Sender

CLOSE_SECONDS = 30


class Subprocess:
    """A fresh interpreter, since a fork would share whatever the tools opened on import. Raises OSError.

    `on_exit` is told how it ended, and whether that was asked for, after its last message.
    """

    def __init__(self, board: int, on_message: Callable[[Any], object], on_exit: Callable[[str, bool], object]) -> None:
        with ExitStack() as theirs, ExitStack() as on_failure:
            # One for each direction: a failed write must not close the one that still holds results.
            (requests, their_requests), (replies, their_replies) = socket.socketpair(), socket.socketpair()
            for ours, other in ((requests, their_requests), (replies, their_replies)):
                on_failure.enter_context(ours)
                theirs.enter_context(other)
            descriptors = (their_requests.fileno(), their_replies.fileno(), board)
            self._child = subprocess.Popen(
                # -P: a file in the working directory must not shadow a library. -u: a kill loses nothing printed.
                [sys.executable, "-P", "-u", "-m", f"{__package__}.child", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
            on_failure.callback(self._kill_group)
            # The guard's input ends when the worker dies, however that happens. A thread in the child would not do,
            # since a tool may hold the GIL for ever.
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", f"trap '' INT TERM; read _; kill -9 -{self._child.pid} 2>/dev/null"],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            on_failure.pop_all()
        self.connected, self._exited = asyncio.Event(), asyncio.Event()
        self._sender, self._receiver = Sender(), Receiver(on_message)
        self.send = self._sender.send
        self.ending = False
        # Log lines about the process must not carry the ids of the call that happened to start it.
        self.ended = asyncio.create_task(self._follow(requests, replies, on_exit), context=Context())

    @property
    def partial_reads(self) -> int:
        return self._receiver.partial_reads

    @property
    def got_sigkill(self) -> bool:
        return self._child.returncode == -signal.SIGKILL

    def end(self, at_once: bool) -> None:
        """Unless `at_once`, it may close its lifespans first."""
        self.ending = True
        self._sender.close()
        asyncio.get_running_loop().call_later(0 if at_once else CLOSE_SECONDS, self._kill_group)

    async def _follow(
        self, requests: socket.socket, replies: socket.socket, on_exit: Callable[[str, bool], object]
    ) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._reap, args=(loop,), name="offpath-reaper", daemon=True).start()
        await loop.create_connection(lambda: self._sender, sock=requests)
        transport, _ = await loop.create_connection(lambda: self._receiver, sock=replies)
        self.connected.set()
        await self._exited.wait()
        with suppress(TimeoutError):  # A daemon that it forked may hold the socket open.
            await asyncio.wait_for(self._receiver.closed.wait(), 1)
        transport.abort()
        self._sender.close()
        code = self._child.returncode
        how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        on_exit(how, self.ending)

    def _reap(self, loop: asyncio.AbstractEventLoop) -> None:
        self._child.wait()
        self._guard.communicate()  # Closing its input makes the guard kill the rest of the group.
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self._exited.set)

    def _kill_group(self) -> None:
        if self._child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)
