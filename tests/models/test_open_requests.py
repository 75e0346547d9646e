import asyncio
from contextlib import suppress

import pytest

from offpath.models.base import ModelError
from offpath.models.failures import unavailable
from offpath.workers import open_requests
from offpath.workers.open_requests import OpenRequests


def sent_of_a_burst(reply):
    async def step(requests):
        if not await requests.wait_to_send():
            return False
        with suppress(ModelError), requests.sending():
            await reply(requests)
        return True

    async def burst():
        requests = OpenRequests()
        sent = await asyncio.wait_for(asyncio.gather(*(step(requests) for _ in range(500))), 30)
        assert requests.count == 0
        return sum(sent)

    return asyncio.run(burst())


@pytest.mark.parametrize(("error", "sent"), [(unavailable("Down."), 50), (ModelError("blocked", "No."), 500)])
def test_the_rest_of_a_burst_is_handed_back_if_the_model_is_overloaded(monkeypatch, error, sent):
    monkeypatch.setattr(open_requests, "WAVE_SECONDS", 60)

    async def refuse(_):
        await asyncio.sleep(0)
        raise error

    assert sent_of_a_burst(refuse) == sent


def test_a_slow_model_gets_a_whole_burst_before_its_first_answer():
    all_open = asyncio.Event()

    async def answer_once_all_are_open(requests):
        if requests.count == 500:
            all_open.set()
        await all_open.wait()

    assert sent_of_a_burst(answer_once_all_are_open) == 500
