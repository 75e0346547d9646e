"""The program that an isolated process runs. See isolation.py for the other side."""

import asyncio
import logging
import os
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

from offpath import jsontext
from offpath.errors import SetupError
from offpath.settings import Settings
from offpath.toolkit import Context, Outcome, Rejected, Runner, Toolbox, load_toolbox
from offpath.toolkit.outcome import failure, log
from offpath.toolkit.text import clip


class Channel(logging.Handler):
    """The line to the worker. Faults are logged there, in the worker's format."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._lines = self._socket.makefile("rb")
        self._sending = threading.Lock()

    def send(self, **message: object) -> None:
        with self._sending, suppress(ConnectionError):
            self._socket.sendall(jsontext.dumps(message) + b"\n")

    def receive(self) -> Any:
        with suppress(ConnectionError):
            return jsontext.loads(self._lines.readline() or b"null")

    def emit(self, record: logging.LogRecord) -> None:
        self.send(log=clip(record.getMessage(), 50_000))


async def serve(channel: Channel, toolbox: Toolbox, settings: Settings) -> None:
    async with Runner(toolbox, settings) as runner:
        # In a thread, so that a lifespan's background tasks keep running between calls.
        while request := await asyncio.to_thread(channel.receive):
            outcome = await attempt(channel, runner, toolbox, request)
            channel.send(outcome=outcome._asdict())


async def attempt(channel: Channel, runner: Runner, toolbox: Toolbox, request: dict[str, Any]) -> Outcome:
    tool = toolbox.tools.get(request["name"])
    if tool is None:
        return failure("unknown_tool", "The tool has been removed from its file since the worker started.")
    try:
        validated = tool.validate(request["arguments"])
    except Rejected as rejected:
        return failure(rejected.code, rejected.message)
    url = request["context"].pop("callback_url")
    running = True
    ctx = Context(
        **request["context"],
        # A thread that outlives its call must not report under the next one.
        on_progress=lambda text: channel.send(progress=text) if running else None,
        make_callback_url=(lambda: url) if url else None,
    )
    try:
        return await runner.run_in_this_process(tool, validated, ctx)
    finally:
        running = False


def main() -> None:
    channel = Channel(int(sys.argv[1]))
    log.addHandler(channel)
    log.propagate = False
    if start := channel.receive():
        sys.path[:] = start["path"]
        settings = Settings(**start["settings"])
        try:
            asyncio.run(serve(channel, load_toolbox(settings), settings))
        except SetupError as error:
            channel.send(not_started=clip(str(error), 2000))


if __name__ == "__main__":
    main()
