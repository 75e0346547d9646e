"""A request's `input`, as a turn's message and the history around it."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeGuard

from pydantic import ValidationError

from offpath import jsontext
from offpath.formats.history import Entry, ModelEntry, RequestedCall, ResultsEntry
from offpath.settings import Settings
from offpath.store.calls import CallOutcome
from offpath.turns.messages import stored_message

from ..problems import Problem, invalid
from ..schemas.requests import CallResult, MediaPart, TextPart, plain_content
from ..turns.settling import outcome_of
from .body import FunctionCall, FunctionCallOutput, Image, InputMessage, Item, Part, Text

_DATA_URL = re.compile(r"data:([^;,]{1,100})(?:;[^;,]{1,100}){0,5};base64,")


class Transcript(NamedTuple):
    earlier: list[Entry]
    message: list[TextPart | MediaPart]  # The user's last message.
    later: list[Entry]


def is_system(item: Item) -> TypeGuard[InputMessage]:
    return isinstance(item, InputMessage) and item.role in ("system", "developer")


def system_texts(items: Sequence[Item]) -> list[str]:
    return [
        _only_text(item.content, f"input[{position}].content") for position, item in enumerate(items) if is_system(item)
    ]


def output_outcome(item: FunctionCallOutput, position: int, settings: Settings) -> CallOutcome:
    return outcome_of(settings, CallResult(result=_only_text(item.output, f"input[{position}].output"), error=None))


def missing_output(call_id: str) -> Problem:
    return invalid([("input", f"it has no function_call_output for the call {call_id!r}")])


def stray_output(position: int) -> Problem:
    return invalid([(f"input[{position}].call_id", "no function_call with this id is waiting for an output")])


def read_transcript(items: Sequence[Item], settings: Settings) -> Transcript:
    history = _History()
    last: tuple[int, list[TextPart | MediaPart]] | None = None
    for position, item in enumerate(items):
        field = f"input[{position}].content"
        if isinstance(item, FunctionCall):
            history.add_call(item, position)
        elif isinstance(item, FunctionCallOutput):
            history.add_result(item.call_id, output_outcome(item, position, settings), position)
        elif item.role == "assistant":
            history.add_text(_only_text(item.content, field))
        elif item.role == "user":
            history.end_reply()
            parts = [_part(part, f"{field}[{number}]") for number, part in enumerate(item.content)]
            last = len(history.entries), parts
            history.entries.append(stored_message(plain_content(parts), settings, field).entry)
    if history.texts and not history.calls:
        raise invalid([("input", "it must end with a user's message or a function_call_output")])
    history.end_reply()
    if last is None:
        raise invalid([("input", "it has no message from the user")])
    return Transcript(history.entries[: last[0]], last[1], history.entries[last[0] + 1 :])


class _History:
    """Gathers the model's items into entries, since calls must be followed at once by all their results, in order."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.texts: list[str] = []
        self.calls: dict[str, RequestedCall] = {}
        self._outputs: dict[str, object] = {}

    def add_text(self, text: str) -> None:
        if text.strip():
            self.texts.append(text)

    def add_call(self, call: FunctionCall, position: int) -> None:
        if call.call_id in self.calls:
            raise invalid([(f"input[{position}].call_id", "another function_call has this id")])
        try:
            arguments = jsontext.loads_bounded(call.arguments.encode())
        except ValueError:
            arguments = call.arguments
        self.calls[call.call_id] = {"name": call.name, "arguments": arguments}

    def add_result(self, call_id: str, outcome: CallOutcome, position: int) -> None:
        if call_id not in self.calls or call_id in self._outputs:
            raise stray_output(position)
        self._outputs[call_id] = jsontext.loads(outcome.get("model_view") or outcome["result"])
        if len(self._outputs) == len(self.calls):
            self.end_reply()

    def end_reply(self) -> None:
        for call_id in self.calls:
            if call_id not in self._outputs:
                raise missing_output(call_id)
        if self.texts or self.calls:
            reply = ModelEntry(role="model", text="\n".join(self.texts), calls=[*self.calls.values()])
            self.entries.append(reply)
        if self.calls:
            results = ResultsEntry(role="results", results=[{"output": self._outputs[name]} for name in self.calls])
            self.entries.append(results)
        self.texts, self.calls, self._outputs = [], {}, {}


def _only_text(parts: Iterable[Part], field: str) -> str:
    texts = []
    for part in parts:
        if not isinstance(part, Text):
            raise invalid([(field, "only a user's message can hold an image or a file")])
        texts.append(part.text)
    return "\n".join(texts)


def _part(part: Part, field: str) -> TextPart | MediaPart:
    if isinstance(part, Text):
        return TextPart(text=part.text)
    name, url = ("image_url", part.image_url) if isinstance(part, Image) else ("file_data", part.file_data)
    head = _DATA_URL.match(url)
    if not head:
        raise invalid([(f"{field}.{name}", "Offpath fetches nothing, so send it as data:TYPE;base64,DATA")])
    try:
        return MediaPart.model_validate({"mime_type": head[1].lower(), "data": url[head.end() :]})
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        cause = f"its media type: {fault['msg']}" if fault["loc"] == ("mime_type",) else "its data is not base64"
        raise invalid([(f"{field}.{name}", cause)]) from None
