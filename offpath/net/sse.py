"""Reading server-sent events. Models and Offpath's API end each event with one `data` line that holds all its JSON."""

from typing import NamedTuple


class ServerEvent(NamedTuple):
    data: bytes
    id: bytes = b""
    name: bytes = b""


class EventParser:
    """Splits a stream into its events, wherever the network cut it. An event is whole once its `data` line ends."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._id = self._name = b""
        self._bare: list[bytes] = []  # Gemini sends an error in mid-stream as JSON outside any event.

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                if (data := line[5:].strip()) not in (b"", b"[DONE]"):  # OpenAI ends a stream with [DONE].
                    events.append(ServerEvent(data, self._id, self._name))
                self._name = b""
            elif line.startswith(b"id:"):
                self._id = line[3:].strip()
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.strip() and not line.startswith((b":", b"retry:")):
                self._bare.append(line)
        return events

    def close(self) -> list[ServerEvent]:
        """For a stream that ended normally: its last line, and any text that was outside its events."""
        return self.feed(b"\n") + ([ServerEvent(b"".join(self._bare))] if self._bare else [])
