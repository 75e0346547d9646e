"""The sender against real sockets. Every server here is the test's own, on loopback."""

import asyncio
import socket
import ssl
import subprocess
import threading
import time
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook

from offpath.net.retry_after import parse_retry_after
from offpath.webhooks.guard import AddressGuard
from offpath.webhooks.sender import Attempt, Sender

SECRET = "whsec_" + "A" * 32
DELIVERED = Attempt(True, 200)


def reply(status=200, *headers):
    return "\r\n".join([f"HTTP/1.1 {status} X", *headers, "Content-Length: 7", "", "private"]).encode()


class Receiver:
    """Answers each request with `answer`: bytes, or a coroutine function that gets the writer."""

    def __init__(self, answer, sender):
        self.answer, self.sender = answer, sender
        self.requests, self.targets, self.writers = [], [], []

    async def serve(self, reader, writer):
        self.writers.append(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while not writer.is_closing():
                request_line, *lines, _ = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
                self.targets.append(request_line.split()[1])
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                self.requests.append((headers, await reader.readexactly(int(headers["content-length"]))))
                await self.answer(writer) if callable(self.answer) else writer.write(self.answer)

    async def send(self, origin="http://127.0.0.1", loopback=True, path="/hook"):
        return await self.sender.send(f"{origin}:{self.port}{path}", "msg_1", b'{"a":1}', [SECRET], loopback)


@asynccontextmanager
async def receiving(answer=None, allow=(), timeout=30, tls=None):
    receiver = Receiver(answer or reply(), Sender(AddressGuard(list(allow)), timeout))
    receiver.server = await asyncio.start_server(receiver.serve, "127.0.0.1", 0, ssl=tls, backlog=512)
    receiver.port = receiver.server.sockets[0].getsockname()[1]
    try:
        yield receiver
    finally:
        await receiver.sender.aclose()
        receiver.server.close()
        for writer in receiver.writers:
            writer.close()


def send_once(answer, origin="http://127.0.0.1", **options):
    async def run():
        async with receiving(answer, **options) as receiver:
            return await receiver.send(origin), receiver.requests

    return uvloop.run(run())


async def stay_silent(writer):
    pass


async def hang_up(writer):
    writer.close()


@pytest.fixture(autouse=True)
def slow_names(monkeypatch):
    """A name server with every name on loopback, except that slow* hangs until the test ends and missing* fails."""
    asked, release = [], threading.Event()

    def getaddrinfo(host, port, *_):
        if host.startswith("slow"):
            asked.append(host)
            release.wait()
        if host.startswith(("slow", "missing")):
            raise socket.gaierror(socket.EAI_NONAME, host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield asked
    release.set()


def test_the_receiver_gets_signed_json():
    attempt, [(headers, body)] = send_once(reply(), "http://user:pass@hooks.test")
    assert attempt == DELIVERED
    assert Webhook(SECRET).verify(body, headers) == {"a": 1}
    assert (headers["content-type"], headers["authorization"]) == ("application/json", "Basic dXNlcjpwYXNz")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (reply(500), Attempt(False, 500, "the receiver answered 500")),
        (reply(410), Attempt(False, 410, "the receiver answered 410", final=True)),
        (reply(429, "Retry-After: 90"), Attempt(False, 429, "the receiver answered 429", 90)),
        (reply(307, "Location: /x"), Attempt(False, 307, "the receiver answered 307; redirects are not followed")),
        (b"private\r\n\r\n", Attempt(False, error="the reply was not valid HTTP")),
        (reply(200, "X: " + "x" * 100_000), Attempt(False, error="the reply was not valid HTTP")),
        (reply(200, "Content-Encoding: gzip"), DELIVERED),
    ],
    ids=["500", "410", "429", "redirect", "garbage", "huge header", "false gzip"],
)
def test_each_reply_settles_the_attempt_with_one_request(answer, expected):
    attempt, requests = send_once(answer)
    assert (attempt, len(requests)) == (expected, 1)


def test_each_network_fault_is_named():
    assert send_once(stay_silent, timeout=0.1)[0] == Attempt(False, error="no reply in time")
    assert send_once(None, "http://slow.test", timeout=0.1)[0] == Attempt(False, error="no reply in time")
    assert send_once(None, "http://missing.test")[0] == Attempt(False, error="the host name did not resolve")
    assert send_once(hang_up)[0] == Attempt(False, error="the connection closed before a reply")

    async def closed_port():
        async with receiving() as receiver:
            with socket.socket() as bound:
                bound.bind(("127.0.0.1", 0))
                receiver.port = bound.getsockname()[1]
                return await receiver.send()

    assert uvloop.run(closed_port()) == Attempt(False, error="could not connect")


@pytest.mark.needs("openssl")
def test_an_untrusted_certificate_gets_no_message(tmp_path):
    pem = tmp_path / "self-signed.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hooks.test"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    attempt, requests = send_once(None, "https://hooks.test", tls=tls)
    assert "certificate" in attempt.error and not requests


@pytest.mark.parametrize("flood", [False, True])
def test_a_success_whose_body_never_ends_is_delivered(flood):
    async def endless(writer):
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while flood and not writer.is_closing():
            writer.write(b"x" * 65536)
            await writer.drain()
            await asyncio.sleep(0)

    assert send_once(endless, timeout=3600)[0] == DELIVERED


@pytest.mark.parametrize("origin", ["http://127.0.0.1", "http://hooks.test"])
def test_a_connection_opened_for_a_keyless_turn_is_closed_to_others(origin):
    async def run():
        async with receiving() as receiver:
            assert await receiver.send(origin, loopback=True) == DELIVERED
            refused = await receiver.send(origin, loopback=False)
            assert refused.final and "OFFPATH_WEBHOOK_ALLOW" in refused.error
            assert len(receiver.requests) == len(receiver.writers) == 1

    uvloop.run(run())


@pytest.mark.parametrize("entry", ["hooks.test", "127.0.0.0/8"])
def test_an_allowed_name_or_network_is_reached(entry):
    async def run():
        async with receiving(allow=[entry]) as receiver:
            return await receiver.send("http://hooks.test", loopback=False)

    assert uvloop.run(run()) == DELIVERED


def test_one_connection_serves_many_messages_with_no_cookie_or_proxy(monkeypatch):
    async def body_comes_later(writer):
        writer.write(reply(200, "Set-Cookie: a=b")[:-3])
        asyncio.get_running_loop().call_later(0.01, writer.write, b"ate")

    async def run():
        async with receiving(body_comes_later) as receiver, receiving() as proxy:
            monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
            assert [await receiver.send("http://hooks.test") for _ in range(3)] == [DELIVERED] * 3
            assert len(receiver.writers) == 1 and not proxy.writers
            assert "cookie" not in receiver.requests[-1][0]

    uvloop.run(run())


def test_stale_connections_cost_no_attempt():
    async def run():
        async with receiving() as receiver:
            await asyncio.gather(*(receiver.send() for _ in range(3)))
            stale = list(receiver.writers)

            async def drop_stale(writer):
                writer.close() if writer in stale else writer.write(reply())

            receiver.answer = drop_stale
            assert await receiver.send() == DELIVERED
            assert any(writer.is_closing() for writer in stale)

    uvloop.run(run())


def test_dead_hosts_and_name_servers_hold_up_no_one_else(slow_names):
    async def run():
        async with receiving(stay_silent, timeout=3600) as dead, receiving() as live:
            origins = ["http://127.0.0.1"] * 120 + [f"http://slow{n}.test" for n in range(50)]
            stuck = [asyncio.create_task(dead.send(origin)) for origin in origins]
            while len(dead.requests) < 120 or len(slow_names) < 50:
                await asyncio.sleep(0.01)
            assert await dead.sender.send(f"http://live.test:{live.port}", "msg_2", b"1", [SECRET], True) == DELIVERED
            assert all(task.cancel() for task in stuck)
            await asyncio.wait(stuck)

    uvloop.run(run())


def test_retry_after_is_read_in_both_forms():
    assert parse_retry_after("120") == 120
    assert parse_retry_after(formatdate(time.time() + 3600, usegmt=True)) == pytest.approx(3600, abs=120)
    assert parse_retry_after("Sun, 06 Nov 1994 08:49:37 GMT") == 0
    assert 1e9 < parse_retry_after("9" * 5000) < 1e13
    for junk in ("", "-1", "nan", "soon", "²", "Sun, 06 Nov 99999999999999999999 08:49:37 GMT"):
        assert parse_retry_after(junk) is None


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(["Sun,", ",", "06", "Nov", "1994", "9" * 400, "08:49", "1.2", ":", "GMT", "-", "+1"])))
def test_any_retry_after_gives_seconds_or_nothing(words):
    seconds = parse_retry_after(" ".join(words))
    assert seconds is None or 0 <= seconds < float("inf")


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/a%2Fb?sp=%2Ftriggers%2Fmanual&sig=x%2By%3D", None),
        ("/%7Euser/%c3%a9/../b//c?a=%41+b&&c[]=%3a|", None),
        ("/café?q=é%2F#part", "/caf%C3%A9?q=%C3%A9%2F"),
        ("", "/"),
        ("?a=%2F", "/?a=%2F"),
    ],
)
def test_the_path_and_query_go_out_as_given(given, sent):
    async def run():
        async with receiving() as receiver:
            return await receiver.send("http://me:p%40ss@LOCALHOST", path=given), receiver

    attempt, receiver = uvloop.run(run())
    assert (attempt, receiver.targets) == (DELIVERED, [sent or given])
    assert receiver.requests[0][0]["authorization"] == "Basic bWU6cEBzcw=="
