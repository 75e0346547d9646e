"""The worker's side of isolated calls: a pool of fresh interpreters, each running one call at a time.

Both sides write JSON, one message a line, on a socket pair; the standard streams stay the tool's own.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from typing import TYPE_CHECKING, Any

from offpath import jsontext
from offpath.toolkit.context import Context, portable
from offpath.toolkit.outcome import Outcome, failure, log, log_fault

if TYPE_CHECKING:
    from offpath.settings import Settings

CLOSE_SECONDS = 5


class Processes:
    def __init__(self, settings: "Settings") -> None:
        self._settings = settings
        self._idle: list[_Process] = []
        self._all: set[_Process] = set()

    async def run(self, name: str, arguments: Any, ctx: Context) -> Outcome:
        try:
            process = await self._take()
        except OSError as error:
            log_fault("Starting an isolated process", error)
            return not_started(str(error))
        try:
            outcome = await process.call(name, arguments, ctx)
        except BaseException:
            await self._discard(process)
            raise
        if process.reusable:
            self._idle.append(process)
        else:
            await self._discard(process)
        return outcome

    async def aclose(self) -> None:
        await asyncio.gather(*(process.close() for process in self._idle))
        self._idle.clear()
        await asyncio.gather(*map(self._discard, list(self._all)))

    async def _take(self) -> "_Process":
        while self._idle:
            process = self._idle.pop()
            if process.reusable:
                return process
            await self._discard(process)
        process = _Process()
        await process.start(self._settings)
        self._all.add(process)
        return process

    async def _discard(self, process: "_Process") -> None:
        self._all.discard(process)
        await process.kill()


def not_started(cause: str) -> Outcome:
    told = "The tool did not run, because its process could not start."
    return failure("tool_exception", f"{told} {cause}", told)


class _Process:
    async def start(self, settings: "Settings") -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # A result is escaped once more on its way, and an error's text may be longer than a small result.
            limit = 2 * settings.max_result_bytes + 2**20
            self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=limit)
            try:
                self._child = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "offpath.toolkit.isolated", str(theirs.fileno())),
                    stdin=asyncio.subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Its own group, so that what it starts is killed with it.
                )
            except BaseException:
                self._writer.close()
                raise
        self._spent = False
        self._watcher = asyncio.create_task(self._watch())
        self._send({"settings": settings.model_dump(mode="json"), "path": [str(entry) for entry in sys.path]})

    @property
    def reusable(self) -> bool:
        return not self._spent and self._child.returncode is None and not self._reader.at_eof()

    async def call(self, name: str, arguments: Any, ctx: Context) -> Outcome:
        self._send({"name": name, "arguments": arguments, "context": portable(ctx)})
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                message = jsontext.loads(await self._reader.readuntil())
                if "progress" in message:
                    ctx.progress(message["progress"])
                elif "log" in message:
                    log.error("%s", message["log"])
                elif "not_started" in message:
                    self._spent = True
                    log.error("The isolated process of tool %s could not load the tools or open a lifespan", name)
                    return not_started(message["not_started"])
                else:
                    outcome = message["outcome"]
                    return Outcome(**outcome | {"result": outcome["result"] and outcome["result"].encode()})
        return await self._crashed(name)

    async def close(self) -> None:
        """Let it close its lifespans."""
        self._writer.close()
        await asyncio.wait([self._watcher], timeout=CLOSE_SECONDS)

    async def kill(self) -> None:
        self._spent = True
        if not self._watcher.done():
            self._kill_group()
        self._writer.close()
        await asyncio.wait([self._watcher])

    async def _crashed(self, name: str) -> Outcome:
        await asyncio.wait([self._watcher], timeout=1)  # Its own exit code says more than our SIGKILL would.
        await self.kill()
        code = self._child.returncode or 0
        how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        log.error("The isolated process of tool %s %s", name, how)
        told = "The tool's process died, so whether it did its work is unknown."
        return failure("tool_crashed", f"The tool's process {how}.", told)._replace(status="crashed")

    async def _watch(self) -> None:
        try:
            # The guard's input ends when the worker dies, however that happens. A thread in the child would not do,
            # since a tool may hold the GIL for ever.
            guard = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", f"read _; kill -9 -{self._child.pid} 2>/dev/null"),
                stdin=asyncio.subprocess.PIPE,
                start_new_session=True,
            )
            await self._child.wait()
            guard.kill()
            await guard.wait()
        finally:
            self._kill_group()  # What it forked would hold the socket open, and so hide its death.

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)

    def _send(self, message: dict[str, Any]) -> None:
        with contextlib.suppress(RuntimeError):  # It has died, which the next read reports.
            self._writer.write(jsontext.dumps(message) + b"\n")
