import asyncio
import threading
from contextlib import suppress

from offpath.api.responses.retries import PROMPT_SECONDS

BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Relay:
    """A port on loopback in front of the API at `port`. Each POST takes the next of `faults`, while any are left.

    swallow: the connection breaks before the API has the request.
    cut:     it breaks in place of the reply.
    502:     the same, but the client is sent an error.
    dawdle:  it breaks some time after the reply's first bytes.
    stall:   the reply never comes.
    mute:    the same, and the API never hears that the client has left.
    """

    def __init__(self, port, *faults):
        self.port, self.faults, self.posts = port, list(faults), 0
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))

    async def _run(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self._ready.set()
        await self._stop.wait()
        server.close()

    async def _serve(self, from_client, client):
        fault = api = None

        async def pass_replies():
            with suppress(OSError):
                while (data := await from_api.read(65536)) and fault not in ("cut", "502"):
                    if fault in (None, "dawdle"):
                        client.write(data)
                    if fault == "dawdle":
                        await asyncio.sleep(PROMPT_SECONDS + 0.5)
                        break
                if fault == "502":
                    client.write(BAD_GATEWAY)
            client.close()

        with suppress(OSError, asyncio.CancelledError):
            from_api, api = await asyncio.open_connection("127.0.0.1", self.port)
            replies = asyncio.create_task(pass_replies())
            while data := await from_client.read(65536):
                if data.startswith(b"POST "):
                    self.posts += 1
                    fault = self.faults.pop(0) if self.faults else None
                if fault == "swallow":
                    break
                api.write(data)
            if fault == "mute":
                await replies
        client.close()
        if api:
            api.close()

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
