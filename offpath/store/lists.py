"""Blocking reads of the lists that a worker waits on, each over a connection of its own."""

import asyncio
import re

from redis.exceptions import ResponseError

from offpath.store.connection import RECONNECT_PAUSE, UNREACHABLE, Connection

WAKE = "offpath:wake"
_BLOCK_SECONDS = 2
_ARGUMENT = re.compile(rb'"body":"\[\[\\"(\w+)')


def inbox_key(worker: str) -> str:
    return f"offpath:inbox:{worker}"


class ListReader:
    def __init__(self, url: str, *keys: str) -> None:
        self._connection = Connection(url)
        self._keys = keys
        self.connected = True

    async def pop(self, most: int) -> list[bytes]:
        """Up to `most` items of one list; none after a few seconds, or if Redis does not answer."""
        command: tuple[str | int, ...] = (
            "BLMPOP",
            _BLOCK_SECONDS,
            len(self._keys),
            *self._keys,
            "RIGHT",
            "COUNT",
            most,
        )
        try:
            popped = await self._connection.execute(*command, timeout=_BLOCK_SECONDS + 2)
        except (*UNREACHABLE, ResponseError):
            self.connected = False
            await self._connection.close()
            await asyncio.sleep(RECONNECT_PAUSE)
            return []
        self.connected = True
        return popped[1] if popped else []

    async def close(self) -> None:
        await self._connection.close()


class QueueReader(ListReader):
    def __init__(self, url: str, queue: str) -> None:
        super().__init__(url, f"offpath:queue:{queue}")

    async def pop_ids(self, most: int) -> list[str]:
        """The record that each Celery message names, which is its only argument."""
        return [found[1].decode() for found in map(_ARGUMENT.search, await self.pop(most)) if found]
