"""Name look-ups for webhooks. The client connects only to what they return, so DNS rebinding gains nothing."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from typing import Any

from aiohttp.abc import AbstractResolver, ResolveResult

from .guard import AddressGuard, RefusedAddress


class GuardedResolver(AbstractResolver):
    def __init__(self, guard: AddressGuard, loopback: bool) -> None:
        self._guard = guard
        self._loopback = loopback

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        permitted = [
            ResolveResult(hostname=host, host=address[0], port=port, family=kind, proto=proto, flags=flags)
            for kind, _, proto, _, address in await _look_up(host, port, family)
            if self._guard.permits(host, address[0], self._loopback)
        ]
        if not permitted:
            raise RefusedAddress
        return permitted

    async def close(self) -> None:
        """A look-up cannot be interrupted; its thread ends by itself."""


async def _look_up(host: str, port: int, family: socket.AddressFamily) -> list[Any]:
    """Look up in a thread of its own: a few dead name servers would fill the loop's small shared pool.

    The connector caches answers, and runs one look-up at a time for each host.
    """
    found: Future[list[Any]] = Future()
    found.set_running_or_notify_cancel()

    def run() -> None:
        try:
            found.set_result(socket.getaddrinfo(host, port, family, socket.SOCK_STREAM))
        except Exception as error:
            found.set_exception(error)

    threading.Thread(target=run, name="webhook-dns", daemon=True).start()
    return await asyncio.wrap_future(found)
