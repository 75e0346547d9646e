"""A worker's open requests to one model.

The store backs off only after a refusal has been reported to it. By then a worker could have sent a whole burst of
steps. So it sends them in waves, about as fast as its CPU allows anyway, and requeues the rest if a wave is refused.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from offpath.models.base import ModelError

WAVE_SIZE = 50
WAVE_SECONDS = 0.05  # A request leaves its wave when it ends, or after this long.
REFUSALS_TO_STOP = 10


class OpenRequests:
    def __init__(self) -> None:
        self.count = 0
        self._refusals = 0
        self._wave = asyncio.Semaphore(WAVE_SIZE)

    async def wait_to_send(self) -> bool:
        """Returns False if the model began to refuse meanwhile. After True, enter `sending` at once."""
        before = self._refusals
        await self._wave.acquire()
        if self._refusals - before < REFUSALS_TO_STOP:
            return True
        self._wave.release()
        return False

    @contextmanager
    def sending(self) -> Iterator[None]:
        in_wave = True

        def leave_wave() -> None:
            nonlocal in_wave
            if in_wave:
                in_wave = False
                self._wave.release()

        timer = asyncio.get_running_loop().call_later(WAVE_SECONDS, leave_wave)
        self.count += 1
        try:
            yield
        except ModelError as error:
            self._refusals += error.outage
            raise
        finally:
            self.count -= 1
            timer.cancel()
            leave_wave()
