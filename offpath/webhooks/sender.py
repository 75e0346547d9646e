"""One attempt at one delivery, over HTTP."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import aiohttp
from yarl import URL

from offpath.net.retry_after import parse_retry_after
from offpath.net.urls import as_given

from .guard import AddressGuard, RefusedAddress
from .resolver import GuardedResolver
from .signing import signed_headers

MAX_REPLY_BYTES = 64 * 1024
MAX_REPLY_BODY_SECONDS = 1.0

_DROPPED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError)
# Fixed messages, because an exception's own text quotes the URL or the reply. The first match wins.
_CAUSES: tuple[tuple[type[Exception] | tuple[type[Exception], ...], str], ...] = (
    (TimeoutError, "no reply in time"),
    (aiohttp.ClientConnectorDNSError, "the host name did not resolve"),
    (aiohttp.ClientConnectorCertificateError, "the TLS certificate is not trusted, or not for this host"),
    (aiohttp.ClientSSLError, "the TLS handshake failed"),
    (aiohttp.ClientConnectorError, "could not connect"),
    (_DROPPED, "the connection closed before a reply"),
    (aiohttp.ClientResponseError, "the reply was not valid HTTP"),
)


class Attempt(NamedTuple):
    delivered: bool
    http_status: int | None = None
    error: str | None = None
    retry_after: float | None = None
    final: bool = False
    """It failed, and trying again would not help."""


class Sender:
    def __init__(self, guard: AddressGuard, timeout: float) -> None:
        self._guard = guard
        self._timeout = timeout
        # Connections and DNS answers are checked once and then reused, so each `loopback` value keeps its own.
        self._sessions = {
            (loopback, keep_alive): _open_session(GuardedResolver(guard, loopback), keep_alive)
            for loopback in (False, True)
            for keep_alive in (False, True)
        }

    async def send(self, url: str, message_id: str, body: bytes, secrets: Sequence[str], loopback: bool) -> Attempt:
        """Sign and post the body. Every failure comes back as an Attempt."""
        try:
            self._guard.check_url(url, loopback)  # An address in the URL never reaches the resolver.
        except ValueError as refusal:
            return Attempt(False, error=str(refusal), final=True)
        deadline = asyncio.get_running_loop().time() + self._timeout
        try:
            headers = signed_headers(secrets, message_id, body)
            async with asyncio.timeout_at(deadline):
                reply = await self._post(as_given(url), headers, body, loopback)
        except RefusedAddress as refusal:
            return Attempt(False, error=str(refusal), final=True)
        except Exception as error:
            return Attempt(False, error=_cause(error))
        await _discard_body(reply, deadline)
        if 200 <= reply.status < 300:
            return Attempt(True, reply.status)
        hint = "; redirects are not followed" if 300 <= reply.status < 400 else ""
        return Attempt(
            False,
            reply.status,
            f"the receiver answered {reply.status}{hint}",
            parse_retry_after(reply.headers.get("Retry-After", "")),
            final=reply.status == HTTPStatus.GONE,
        )

    async def aclose(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def _post(self, url: URL, headers: dict[str, str], body: bytes, loopback: bool) -> aiohttp.ClientResponse:
        try:
            return await self._sessions[loopback, True].post(url, data=body, headers=headers, allow_redirects=False)
        except aiohttp.ClientConnectorError:
            raise
        except _DROPPED:
            # Most likely the receiver closed an idle connection, and the pool's others are as stale: use a new one.
            # If it did get the message, it can detect the repeat by its id.
            return await self._sessions[loopback, False].post(url, data=body, headers=headers, allow_redirects=False)


def _open_session(resolver: GuardedResolver, keep_alive: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # No limit on connections: those to a dead host would hold up everyone else's.
        connector=aiohttp.TCPConnector(resolver=resolver, limit=0, force_close=not keep_alive),
        headers={"Content-Type": "application/json", "User-Agent": "Offpath", "Accept-Encoding": "identity"},
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
        read_bufsize=MAX_REPLY_BYTES,
        trust_env=False,
    )


async def _discard_body(reply: aiohttp.ClientResponse, deadline: float) -> None:
    """The status has settled the attempt. A short body is read only so that its connection can be used again."""
    try:
        if not reply.content.is_eof():
            with suppress(Exception):
                async with asyncio.timeout_at(
                    min(deadline, asyncio.get_running_loop().time() + MAX_REPLY_BODY_SECONDS)
                ):
                    await reply.content.readexactly(MAX_REPLY_BYTES)
    finally:
        reply.close()  # A connection whose body has ended is already back in the pool.


def _cause(error: Exception) -> str:
    causes = (cause for kind, cause in _CAUSES if isinstance(error, kind))
    return next(causes, f"the request failed ({type(error).__name__})")
