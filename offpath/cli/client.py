"""A client of the public API, for the terminal commands."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Self

import aiohttp

from offpath import jsontext
from offpath.errors import SetupError
from offpath.settings import Settings

from .options import API_PORT, LOOPBACK
from .terminal import printable


class ApiError(SetupError):
    """A request failed. `status` is the API's answer, or None if there was none."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Use it as `async with Client.from_settings(settings) as api`."""

    def __init__(self, url: str, key: str | None = None) -> None:
        self.url = url
        self._headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(settings.url or f"http://{LOOPBACK}:{API_PORT}", settings.api_key)

    async def __aenter__(self) -> Self:
        # No total: a stream or a held reply lasts as long as its turn.
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=120)
        self._session = aiohttp.ClientSession(headers=self._headers, timeout=timeout)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str, **params: str | int | float) -> Any:
        return await self.request("GET", path, params=params)

    async def post(self, path: str, body: object = None) -> Any:
        return await self.request("POST", path, body)

    async def request(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        """Send `body` as JSON and return the reply's JSON, or None if it is empty. `options` are aiohttp's."""
        if body is not None:
            options["data"] = aiohttp.BytesPayload(jsontext.dumps(body), content_type="application/json")
        async with self.open(method, path, **options) as response:
            reply = await response.read()
        try:
            return jsontext.loads(reply) if reply else None
        except ValueError:
            raise ApiError(f"{self.url} does not answer as Offpath does. Check OFFPATH_URL.", response.status) from None

    async def lines(self, path: str, **options: Any) -> AsyncIterator[bytes]:
        """Yield a reply's lines as they arrive, however long each is."""
        async with self.open("GET", path, **options) as response:
            pieces: list[bytes] = []
            async for chunk in response.content.iter_any():
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield b"".join([*pieces, end])
                    pieces.clear()
                pieces.append(rest)
            if last := b"".join(pieces):
                yield last

    async def events(self, turn_id: str) -> AsyncIterator[tuple[str, Any]]:
        """Yield a turn's events as (name, data), from its first to its last."""
        name = ""
        async for line in self.lines(f"/v1/turns/{turn_id}/events"):
            field, _, value = line.partition(b":")
            if field == b"event":
                name = value.strip().decode()
            elif field == b"data":
                yield name, jsontext.loads(value)

    @asynccontextmanager
    async def open(self, method: str, path: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, with its body unread. Raises ApiError."""
        with self._explained():
            async with self._session.request(method, self.url + path, allow_redirects=False, **options) as response:
                if response.status >= 300:
                    raise ApiError(await self._refusal(response), response.status)
                yield response

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientSSLError:
            raise ApiError(f"Cannot make a trusted TLS connection to {self.url}. Check OFFPATH_URL.") from None
        except (aiohttp.ClientConnectorError, aiohttp.InvalidURL):
            raise ApiError(f"Cannot reach {self.url}. Start `offpath up`, or set OFFPATH_URL.") from None
        except (aiohttp.ClientError, TimeoutError):
            raise ApiError(f"The connection to {self.url} broke before the reply was complete.") from None

    async def _refusal(self, response: aiohttp.ClientResponse) -> str:
        if response.status == 401:
            return f"{self.url} needs a valid key. Set OFFPATH_API_KEY to one."
        with suppress(ValueError, KeyError, TypeError):
            return printable(jsontext.loads(await response.read())["detail"])
        return printable(f"{self.url} answered {response.status} {response.reason}.")
