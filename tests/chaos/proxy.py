import asyncio
import threading
from contextlib import suppress


class Proxy:
    """A TCP port on loopback in front of a Redis socket, which can drop connections and lose replies."""

    def __init__(self, socket_path):
        self.connections = self.lost_replies = 0
        self._path = socket_path
        self._clients, self._deaf = set(), set()
        self._lose, self._cut_off = None, False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/0"

    def drop_connections(self):
        self._run(self._drop())

    def go_deaf(self):
        """The connections that are open now stay open, but nothing comes back on them."""
        self._deaf.update(self._clients.copy())

    def cut_off(self, cut):
        """While this holds, nothing reaches Redis, and every connection, old or new, goes deaf."""
        self._cut_off = cut
        if cut:
            self.go_deaf()

    def lose_replies(self, chosen):
        """Redis gets each request for which `chosen(bytes)` holds, but the connection breaks before its reply."""
        self._lose = chosen

    async def _serve(self, from_client, client):
        self.connections += 1
        self._clients.add(client)
        if self._cut_off:
            self._deaf.add(client)
        doomed, server = False, None

        async def requests():
            nonlocal doomed
            with suppress(OSError):
                while data := await from_client.read(65536):
                    doomed = doomed or bool((chosen := self._lose) and chosen(data))
                    if not (self._cut_off and client in self._deaf):
                        server.write(data)
            server.close()

        try:
            with suppress(OSError):
                from_server, server = await asyncio.open_unix_connection(self._path)
                forwarding = asyncio.create_task(requests())
                while (data := await from_server.read(65536)) and not doomed:
                    if client not in self._deaf:
                        client.write(data)
                self.lost_replies += bool(data)
                client.close()
                await forwarding
        finally:
            client.close()
            self._clients.discard(client)
            self._deaf.discard(client)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _drop(self):
        for client in self._clients:
            client.transport.abort()

    async def _close(self):
        self._server.close()
        await self._drop()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=2)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
