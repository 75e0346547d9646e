"""Just enough HTTP/1.1, on bare protocols: whatever CPU the harness spends is taken from the stack it measures."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple, cast

import httptools

HOST = "127.0.0.1"
JSON = b"application/json"
_REUSE_SECONDS = 2  # Well inside uvicorn's keep-alive, so that a request never meets a closing connection.


class Request(NamedTuple):
    path: bytes
    headers: dict[str, str]
    body: bytes


class Response(NamedTuple):
    status: int
    body: bytes = b""
    content_type: bytes = JSON


class _Connection(asyncio.Protocol):
    parser: httptools.HttpRequestParser | httptools.HttpResponseParser

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.chunks: list[bytes] = []

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)


class _ServerConnection(_Connection):
    def __init__(self, handle: Callable[[Request], Response]) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self._handle = handle
        self._path = b""
        self._headers: dict[str, str] = {}

    def on_url(self, piece: bytes) -> None:
        self._path += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode()] = value.decode()

    def on_message_complete(self) -> None:
        status, body, content_type = self._handle(Request(self._path, self._headers, b"".join(self.chunks)))
        self._path, self._headers = b"", {}
        head = b"HTTP/1.1 %d \r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n" % (status, content_type, len(body))
        self.transport.write(head + body)


class _ClientConnection(_Connection):
    def __init__(self) -> None:
        self.parser = self._replies = httptools.HttpResponseParser(self)
        self.last_used = 0.0
        self._reply: asyncio.Future[Response] | None = None

    def ask(self, request: bytes) -> asyncio.Future[Response]:
        self._reply = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._reply

    def on_message_complete(self) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(Response(self._replies.get_status_code(), b"".join(self.chunks)))

    def connection_lost(self, error: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(error or ConnectionResetError("the server hung up before it replied"))


async def serve(handle: Callable[[Request], Response]) -> tuple[asyncio.Server, str]:
    """Listen on a free loopback port. Returns the server and its URL."""
    server = await asyncio.get_running_loop().create_server(lambda: _ServerConnection(handle), HOST, 0, backlog=4096)
    return server, f"http://{HOST}:{server.sockets[0].getsockname()[1]}"


class Client:
    """Requests to one loopback port, over as many kept-alive connections as are needed at once."""

    def __init__(self, port: int, key: str | None = None) -> None:
        self.port = port
        self._authorization = f"Authorization: Bearer {key}\r\n" if key else ""
        self._idle: list[_ClientConnection] = []

    async def request(self, method: str, path: str, body: bytes = b"") -> Response:
        head = (
            f"{method} {path} HTTP/1.1\r\nHost: {HOST}:{self.port}\r\n{self._authorization}"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        connection = await self._connection()
        try:
            response = await connection.ask(head.encode() + body)
        except BaseException:
            connection.transport.close()
            raise
        connection.last_used = time.monotonic()
        self._idle.append(connection)
        return response

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    async def _connection(self) -> _ClientConnection:
        while self._idle:
            connection = self._idle.pop()
            if time.monotonic() - connection.last_used < _REUSE_SECONDS and not connection.transport.is_closing():
                return connection
            connection.transport.close()
        return (await asyncio.get_running_loop().create_connection(_ClientConnection, HOST, self.port))[1]
