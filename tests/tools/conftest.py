import asyncio
import json
import socket
import threading
from contextlib import ExitStack

import pytest
import uvicorn
from aiohttp import web

from tests.toolkit.conftest import write  # noqa: F401
from tests.toolkit.support import Bench


@pytest.fixture
def mcp_bench(tmp_path):
    """Loads an mcpServers file with these servers."""

    def mcp_bench(**servers):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        return Bench(mcp=[str(tmp_path / "mcp.json")])

    return mcp_bench


@pytest.fixture
def serve():
    """Serves an ASGI app until the test ends, and gives its address."""

    def serve(app):
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        thread = threading.Thread(target=lambda: asyncio.run(server.serve([listener])))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield serve


class Site:
    """A local HTTP server whose `handler` answers every request."""

    def __init__(self):
        self.handler = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._runner = web.ServerRunner(self._wait(self._server()), shutdown_timeout=0.01)
        self._wait(self._runner.setup())
        self._wait(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/"

    async def _server(self):
        return web.Server(lambda request: self.handler(request), handler_cancellation=True)

    async def stop_listening(self):
        """For a handler to call."""
        for site in self._runner.sites:
            await site.stop()

    def stop(self):
        if self._thread.is_alive():
            self._wait(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


@pytest.fixture
def site():
    site = Site()
    yield site
    site.stop()
