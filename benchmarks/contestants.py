"""How each contestant starts: on an empty store that syncs every write, behind FastAPI on uvloop."""

import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from offpath.stack.redis_server import server_command

from .harness import Rig, Stack, offpath_stack, open_stack
from .peers import postgres

_UVICORN = (sys.executable, "-m", "uvicorn", "--loop=uvloop", "--http=httptools", "--no-access-log")
# Tasks at once in one worker. With an instant model, more only adds switching.
CELERY_POOLS = {"prefork": 2, "threads": 4, "gevent": 100, "solo": 1}


def offpath(rig: Rig, options: Namespace) -> AbstractAsyncContextManager[Stack]:
    workers = ["--workers", options.workers] if options.workers else []
    return offpath_stack(rig, "benchmarks.turn_tools", options=["--no-flower", *workers], disk=options.disk)


@asynccontextmanager
async def dbos(rig: Rig, options: Namespace) -> AsyncIterator[Stack]:
    async with open_stack(rig.env, options.disk) as stack:
        stack.env["PEER_STORE_URL"] = await postgres.start(stack, postgres.find_programs(options.postgres))
        stack.env["PEER_POOL_SIZE"] = str(options.dbos_pool)
        # A port each, since workers that share one port get uneven shares of kept-alive connections.
        for _ in range(options.workers or options.dbos_processes):
            await stack.spawn_api(*_UVICORN, "benchmarks.peers.dbos_app:api")
        yield stack


async def start_celery_redis(stack: Stack) -> None:
    argv, url = server_command(stack.folder)
    socket = Path(url.removeprefix("unix://"))
    stack.spawn(*argv)
    await stack.wait_until("Redis", socket.exists)
    stack.env["PEER_STORE_URL"] = f"redis+socket://{socket}"


@asynccontextmanager
async def celery(rig: Rig, options: Namespace) -> AsyncIterator[Stack]:
    async with open_stack(rig.env, options.disk) as stack:
        await start_celery_redis(stack)
        concurrency = options.celery_concurrency or CELERY_POOLS[options.celery_pool]
        for number in range(options.workers or options.celery_workers):
            stack.spawn(
                *(sys.executable, "-m", "celery", "--app=benchmarks.peers.celery_app:app", "worker"),
                *(f"--pool={options.celery_pool}", f"--concurrency={concurrency}", f"--hostname=race{number}"),
                *("--without-mingle", "--without-gossip"),
            )
        await stack.spawn_api(*_UVICORN, "benchmarks.peers.celery_app:api")
        yield stack


CONTESTANTS: dict[str, Callable[[Rig, Namespace], AbstractAsyncContextManager[Stack]]] = {
    "offpath": offpath,
    "dbos": dbos,
    "celery": celery,
}
