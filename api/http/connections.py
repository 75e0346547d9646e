"""What ASGI lacks: a way to drop a connection, and a callback when the client hangs up, even after the reply."""

import asyncio
from collections.abc import Callable

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class HttpProtocol(HttpToolsProtocol):
    on_hang_up: Callable[[], None] | None = None
    hung_up = False

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.on_hang_up = None
        self.scope["extensions"] = {"offpath": {"connection": self}}

    def eof_received(self) -> None:
        self.hung_up = True
        super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.hung_up = self.hung_up or exc is not None
        if self.hung_up and self.on_hang_up:
            self.on_hang_up()
        self.on_hang_up = None


def transport_of(scope: Scope) -> asyncio.Transport:
    connection: HttpProtocol = scope["extensions"]["offpath"]["connection"]
    return connection.transport


def call_on_hang_up(scope: Scope, callback: Callable[[], None]) -> None:
    """The callback stays registered until the connection carries another request, or the server closes it."""
    connection: HttpProtocol = scope["extensions"]["offpath"]["connection"]
    if connection.hung_up:
        callback()
    else:
        connection.on_hang_up = callback
