"""The processes under measurement: starting and stopping them, and their CPU and memory, children included."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from offpath.net.ports import free_port

from .errors import BenchmarkError
from .rig import Rig
from .wire import HOST, Client, Response

CHECKOUT = Path(__file__).resolve().parents[2]
DISK = Path("/var/tmp")  # /tmp is often held in memory, where syncing a write costs nothing.
_START_SECONDS = 120
_STOP_SECONDS = 15
# The caller's own settings would change what is measured, or send requests elsewhere.
_NOT_INHERITED = ("OFFPATH_", "GEMINI_", "GOOGLE_", "OTEL_", "DBOS", "CELERY_", "PG", "HTTP_", "HTTPS_", "ALL_PROXY")


class Stack:
    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.upper().startswith(_NOT_INHERITED)} | dict(env)
        self.clients: list[Client] = []
        self._started: list[psutil.Popen] = []
        self._log = folder / "log"
        self._log.touch()
        self._requests = 0

    def spawn(self, *argv: object, cwd: Path = CHECKOUT, **options: Any) -> psutil.Popen:
        with self._log.open("ab") as log:
            words = [str(word) for word in argv]
            process = psutil.Popen(
                words, env=self.env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )
        self._started.append(process)
        return process

    async def spawn_api(self, *argv: object) -> None:
        """Run `argv --port N` and wait until it is ready. Several APIs take requests in turn."""
        client = Client(free_port(HOST))
        self.clients.append(client)
        self.spawn(*argv, "--port", client.port)
        async for _ in self._polling("the API"):
            with suppress(OSError):
                if (await client.request("GET", "/readyz")).status == 200:
                    return

    async def wait_until(self, what: str, ready: Callable[[], bool]) -> None:
        async for _ in self._polling(what):
            if ready():
                return

    async def request(self, method: str, path: str, body: bytes = b"") -> Response:
        self._requests += 1
        return await self.clients[self._requests % len(self.clients)].request(method, path, body)

    def cpu_seconds(self) -> dict[str, float]:
        """CPU so far, by role. A child that has ended counts with its parent."""
        return self._by_role(lambda process: sum(process.cpu_times()[:4]))

    def cpu_since(self, before: Mapping[str, float]) -> dict[str, float]:
        now = self.cpu_seconds()
        return {role: now.get(role, 0) - before.get(role, 0) for role in now | dict(before)}

    def memory_bytes(self) -> dict[str, float]:
        """Memory now, by role. On Linux it is PSS, which counts a page that processes share once."""
        return self._by_role(lambda p: p.memory_full_info().pss if sys.platform == "linux" else p.memory_info().rss)

    def log_tail(self) -> str:
        return self._log.read_text(errors="replace")[-3000:]

    def stop(self) -> None:
        for client in self.clients:
            client.close()
        for process in reversed(self._started):
            with suppress(psutil.NoSuchProcess):
                family = _family(process)
                process.terminate()
                with suppress(psutil.TimeoutExpired):
                    process.wait(_STOP_SECONDS)
                for member in family:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()

    def _by_role(self, measure: Callable[[psutil.Process], float]) -> dict[str, float]:
        self._check_running()
        totals: dict[str, float] = defaultdict(float)
        for process in (member for root in self._started for member in _family(root)):
            with suppress(psutil.NoSuchProcess):
                totals[_role(process)] += measure(process)
        return dict(totals)

    async def _polling(self, what: str) -> AsyncIterator[None]:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self._check_running()
            yield
            await asyncio.sleep(0.05)
        raise BenchmarkError(f"Gave up waiting for {what} after {_START_SECONDS} s.")

    def _check_running(self) -> None:
        for process in self._started:
            if process.poll() is not None:
                raise BenchmarkError(f"`{' '.join(process.args)}` exited with code {process.returncode}.")


@asynccontextmanager
async def open_stack(env: Mapping[str, str], disk: Path = DISK) -> AsyncIterator[Stack]:
    """A stack with no process yet, and a new folder under `disk`. Both are gone afterwards."""
    with tempfile.TemporaryDirectory(prefix="offpath-bench-", dir=disk) as folder:
        stack = Stack(Path(folder).resolve(), env)
        try:
            yield stack
        except (BenchmarkError, ConnectionError) as error:
            raise BenchmarkError(f"{error}\nThe stack's log ends:\n{stack.log_tail()}") from None
        finally:
            await asyncio.to_thread(stack.stop)  # The rig must keep answering while the stack drains.


@asynccontextmanager
async def offpath_stack(
    rig: Rig,
    tools: str | Path,
    *,
    env: Mapping[str, str] | None = None,
    options: Sequence[object] = ("--no-flower",),
    disk: Path = DISK,
) -> AsyncIterator[Stack]:
    """`offpath up` with these options on an empty store, with default settings but for `env`."""
    async with open_stack(rig.env | dict(env or {}), disk) as stack:
        stack.env.setdefault("OFFPATH_DATA_DIR", str(stack.folder / "data"))
        await stack.spawn_api(sys.executable, "-m", "offpath", "up", "--tools", tools, *options)
        yield stack


def _family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def _role(process: psutil.Process) -> str:
    if process.name().startswith(("redis", "valkey", "postgres")):
        return "store"
    roles = {
        "worker": "worker",
        "offpath.workers.processes.child": "tools",
        "api": "api",
        "uvicorn": "api",
        "flower": "flower",
        "up": "parent",
    }
    return next((roles[word] for word in process.cmdline() if word in roles), "other")
