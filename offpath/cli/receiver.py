"""A webhook receiver on loopback, which checks signatures with the Standard Webhooks library."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from offpath import jsontext
from offpath.net.ports import free_port, local_url
from offpath.settings import MEGABYTE
from offpath.stack.child import say

from .client import Client
from .options import LOOPBACK

MAX_BODY_BYTES = 256 * MEGABYTE  # A turn carries all its calls' results.


@asynccontextmanager
async def receive_webhooks(api: Client, port: int, on_webhook: Callable[[Any], None]) -> AsyncIterator[str]:
    """Pass each webhook signed for `api`'s tenant to `on_webhook`. Yields the address to use as webhook_url."""
    port = free_port(LOOPBACK, port)
    verifiers = [Webhook(secret) for secret in (await api.get("/v1/webhook-secret"))["secrets"]]

    async def handle(request: web.Request) -> web.Response:
        body = await request.read()
        for verifier in verifiers:
            with suppress(WebhookVerificationError):
                verifier.verify(body, dict(request.headers))
                on_webhook(jsontext.loads(body))
                return web.Response(status=204)
        say("Refused a request whose signature is missing, wrong or too old.")
        return web.Response(status=401, text="The signature is missing, wrong or too old.")

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_post("/{path:.*}", handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port).start()
        yield local_url(LOOPBACK, port) + "/"
    finally:
        await runner.cleanup()
