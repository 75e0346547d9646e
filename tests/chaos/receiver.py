import asyncio

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.harness.cluster import WEBHOOK_SECRET

SLOW_SECONDS = 3


class Receiver:
    """Keeps the webhooks that it acknowledged. `trouble` is "slow" or "endless", and `close` takes it down."""

    def __init__(self):
        self.hooks, self.forged = [], 0
        self.trouble, self.troubled = None, 0
        self._port = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}/hook"

    async def open(self):
        server = web.Server(self._take, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=1024).start()
        self._port = self._runner.addresses[0][1]

    async def close(self):
        await self._runner.cleanup()

    async def _take(self, request):
        body, trouble = await request.read(), self.trouble
        self.troubled += bool(trouble)
        if trouble == "slow":
            await asyncio.sleep(SLOW_SECONDS)  # The sender gives up first, which cancels this.
        try:
            self.hooks.append((request.headers["webhook-id"], Webhook(WEBHOOK_SECRET).verify(body, request.headers)))
        except WebhookVerificationError:
            self.forged += 1
        if trouble != "endless":
            return web.Response(status=204)
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"." * 100)
            await asyncio.sleep(0.05)
