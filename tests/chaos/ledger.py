import json
from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Start:
    call_id: str
    attempt: int
    worker: int
    process: int
    began: float
    ended: float | None = None


class Ledger:
    """Reads what tools.py writes."""

    def __init__(self, file):
        self._file, self._position = file, 0
        self._starts = defaultdict(list)

    def starts(self):
        """Each token's starts so far, in order."""
        with self._file.open("rb") as file:
            file.seek(self._position)
            *lines, _unfinished = file.read().split(b"\n")
        for line in lines:
            self._position += len(line) + 1
            event, token, call_id, attempt, worker, process, when = json.loads(line)
            if event == "start":
                self._starts[token].append(Start(call_id, attempt, worker, process, when))
            for start in self._starts[token]:
                if event == "end" and (start.call_id, start.attempt, start.worker) == (call_id, attempt, worker):
                    start.ended = when
        return self._starts
