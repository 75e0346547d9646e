"""Readers that take their responses slowly, or not at all. The API's own figures are in benchmarks/wide."""

import asyncio
import socket
import tracemalloc
from contextlib import ExitStack, asynccontextmanager
from urllib.parse import urlsplit

import psutil
import pytest
import uvicorn
import uvloop
from starlette.responses import Response

from offpath.api.http import backlog
from offpath.api.http.connections import HttpProtocol
from offpath.testing import Ask
from tests.batches.steps import ended, path, results, start
from tests.harness import wait_until

MB = 1024 * 1024
BODY = bytes(range(256)) * (MB // 128)


def request(port, target):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * 1024)
    connection.connect(("127.0.0.1", port))
    connection.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
    return connection


def test_stalled_readers_of_any_route_hold_little_and_healthy_ones_get_everything(start_cluster, name):
    cluster = start_cluster(env={"MALLOC_MMAP_THRESHOLD_": "65536"})  # So that freed memory leaves the process.
    api, size = cluster.api, 4_000_000
    message, _ = cluster.script(Ask(("make_text", {"size": size})), Ask(("hold", {"gate": name})))
    response = api.post("/v1/responses", json={"input": message, "background": True}).json()
    turn = api.calls_reach({"id": response["turn_id"]}, "succeeded", "running")
    batch = ended(api, start(api, "make_text", [{"size": size}] * 2))
    targets = [
        f"/v1/turns/{turn['id']}",
        f"/v1/turns/{turn['id']}?wait=60&after=0",
        f"/v1/turns/{turn['id']}/events",
        "/v1/turns?limit=1",
        f"/v1/conversations/{turn['conversation_id']}",
        f"/v1/responses/{response['id']}?stream=true",
        path(batch, "results"),
    ]
    process = psutil.Process(cluster.apis[0].pid)
    with ExitStack() as stalled:

        def growth_from(target):
            before = process.memory_info().rss
            for connection in [stalled.enter_context(request(urlsplit(cluster.url).port, target)) for _ in range(12)]:
                assert connection.recv(12) == b"HTTP/1.1 200"
            # This waits its turn behind the stalled readers' own reads of the store.
            assert [len(row["result"]) for row in results(api, batch)] == [size] * 2
            return process.memory_info().rss - before

        growth_from(targets[0])  # Uses up the memory that all readers share.
        growth_from(targets[-1])  # Grows the store connection's buffer to its largest reply, which happens only once.
        assert [target for target in targets if growth_from(target) > 8 * size] == []
    wait_until(lambda: not [file for file in process.open_files() if "deleted" in file.path])


@asynccontextmanager
async def serving():
    """A server of BODY behind the middleware. Yields a function that requests it and returns the socket."""

    async def app(scope, receive, send):
        await Response(bytes(bytearray(BODY)))(scope, receive, send)

    async def connect():
        connection = sockets.enter_context(request(listener.getsockname()[1], "/"))
        connection.setblocking(False)
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += await asyncio.get_running_loop().sock_recv(connection, 1)
        return connection

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as sockets:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32 * 1024)
        server = uvicorn.Server(
            uvicorn.Config(backlog.Backlog(app), http=HttpProtocol, lifespan="off", log_config=None)
        )
        running = asyncio.create_task(server.serve([listener.dup()]))
        try:
            yield connect
        finally:
            sockets.close()
            server.should_exit = True
            await running


async def read(connection, most=2**31):
    body = b""
    try:
        while len(body) < most and (
            part := await asyncio.get_running_loop().sock_recv(connection, most - len(body) if most < MB else MB)
        ):
            body += part
    except ConnectionResetError:
        pass
    return body


def test_responses_past_the_memory_bound_wait_on_disk_and_arrive_whole(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_MEMORY_BYTES", 2 * len(BODY))

    async def scenario():
        async with serving() as connect:
            readers = [await connect()]
            tracemalloc.start()
            readers += [await connect() for _ in range(20)]
            held, _ = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            assert held < 4 * len(BODY)
            assert all([await read(reader) == BODY for reader in readers])

    uvloop.run(scenario())


@pytest.mark.parametrize("bound", ["MAX_READERS", "MAX_BYTES", "no disk"])
def test_past_a_bound_the_stalled_are_dropped_and_the_slow_are_not(monkeypatch, caplog, tmp_path, bound):
    if bound == "no disk":
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
        bound = "MAX_MEMORY_BYTES"
    monkeypatch.setattr(backlog, bound, 3 if bound == "MAX_READERS" else 3 * len(BODY))

    async def scenario():
        async with serving() as connect:
            slow, taken, stalled = await connect(), b"", []
            for _ in range(5):
                stalled.append(await connect())
                taken += await read(slow, 300_000)
            assert taken + await read(slow) == BODY
            assert [await read(reader) == BODY for reader in stalled] == [False, False, False, True, True]

    uvloop.run(scenario())
    assert [record.name for record in caplog.records if record.levelname != "INFO"] == ["offpath.api"]
