import json
from typing import NamedTuple

import httpx2

from .waiting import PATIENCE, wait_until

ENDINGS = ("completed", "failed", "cancelled")


class Event(NamedTuple):
    id: int
    type: str
    data: dict


class Api(httpx2.Client):
    """An HTTP client, with the steps that most tests take."""

    def __init__(self, url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, headers=headers, timeout=PATIENCE + 5, trust_env=False, verify=False)

    def send_turn(self, message, headers=None, **fields):
        response = self.post("/v1/turns", json={"message": message, **fields}, headers=headers)
        assert response.status_code == 202, response.text
        return response.json()

    def read(self, path, **params):
        response = self.get(path, params=params or None)
        assert response.status_code == 200, response.text
        return response.json()

    def turn_when(self, turn, condition):
        """The turn, as soon as `condition` holds for it."""
        latest = {"version": 0}

        def check():
            nonlocal latest
            latest = self.read(f"/v1/turns/{turn['id']}", wait=1, after=latest["version"])
            holds = condition(latest)
            assert holds or latest["status"] not in ENDINGS, f"the turn ended first: {latest}"
            return holds

        wait_until(check, f"a change in {turn['id']}")
        return latest

    def ended(self, turn):
        return self.turn_when(turn, lambda turn: turn["status"] in ENDINGS)

    def calls_reach(self, turn, *statuses):
        return self.turn_when(turn, lambda turn: [call["status"] for call in turn["calls"]] == list(statuses))

    def run_turn(self, message, **fields):
        return self.ended(self.send_turn(message, **fields))

    def events(self, turn_or_url, **options):
        """Yield events as they come."""
        url = turn_or_url if isinstance(turn_or_url, str) else f"/v1/turns/{turn_or_url['id']}/events"
        with self.stream("GET", url, **options) as response:
            assert response.status_code == 200, response.status_code
            pending = b""
            for chunk in response.iter_bytes():
                *frames, pending = (pending + chunk).split(b"\n\n")
                for frame in frames:
                    fields = dict(line.partition(": ")[::2] for line in frame.decode().split("\n"))
                    if "event" in fields:
                        yield Event(int(fields["id"]), fields["event"], json.loads(fields["data"]))
