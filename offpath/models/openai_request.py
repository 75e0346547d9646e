"""A prompt as the body of a Chat Completions request."""

import re
from typing import Any

from offpath.formats.history import Entry, ModelEntry
from offpath.jsontext import dumps, loads
from offpath.models.base import Declaration, Prompt
from offpath.models.names import Aliases, aliases_of, name_in_history
from offpath.models.wire import EMPTY_TEXT, CallKey, Declarations, Piece, PieceCache, arguments_object

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
# A server's own call id is sent back to it, unless it looks like one that `_assistant` generates.
_USABLE_ID = re.compile(r"(?!c\d{8}$).{1,64}")


class OpenAIRequests:
    def __init__(self, model: str) -> None:
        self._model = model
        self._opening = b'{"model":%b,"messages":[' % dumps(model.removeprefix("openai:"))
        self._pieces = PieceCache()
        self._declarations = Declarations(_declaration)

    def body(self, prompt: Prompt, *, streamed: bool) -> bytes:
        body = [self._opening, b",".join(self._messages(prompt)), b"]"]
        if prompt.tools:
            body += b',"tools":', self._declarations.json(prompt.tools)
            if prompt.answer_now:
                body.append(b',"tool_choice":"none"')
        if streamed:
            body.append(b',"stream":true,"stream_options":{"include_usage":true}')
        body.append(b"}")
        return b"".join(body)

    def _messages(self, prompt: Prompt) -> list[bytes]:
        messages = [dumps({"role": "system", "content": prompt.system})] if prompt.system else []
        cached, message, entries = self._pieces.get, self._message, iter(prompt.history)
        aliases = aliases_of(tuple(prompt.tools))
        used_ids: set[str | None] = set()
        for entry in entries:
            json, _, calls = cached(message, entry, aliases)
            if not calls:
                messages.append(json)
                continue
            ids = {call.id for call in calls}
            if None in ids or len(ids) < len(calls) or not used_ids.isdisjoint(ids):
                json, _, calls = cached(message, entry, aliases, len(used_ids))
                ids = {call.id for call in calls}
            used_ids |= ids
            messages += json, cached(_results, next(entries), calls).json
        return messages

    def _message(self, stored: str, aliases: Aliases, number_calls_from: int | None = None) -> Piece:
        entry: Entry = loads(stored)
        if entry["role"] == "model":
            return self._assistant(entry, aliases, number_calls_from)
        if entry["role"] == "results":
            raise ValueError("The history holds results that follow no calls.")
        if entry["role"] == "note":
            return Piece(dumps({"role": "user", "content": entry["text"] or EMPTY_TEXT}))
        parts = [_user_part(dict(part)) for part in entry["parts"] if part != {"text": ""}]
        if any(part["type"] != "text" for part in parts):
            return Piece(dumps({"role": "user", "content": parts}))
        # Every server takes a string; some take no list.
        return Piece(dumps({"role": "user", "content": "\n".join(part["text"] for part in parts) or EMPTY_TEXT}))

    def _assistant(self, entry: ModelEntry, aliases: Aliases, number_calls_from: int | None) -> Piece:
        if not entry["calls"]:
            return Piece(dumps({"role": "assistant", "content": entry["text"] or EMPTY_TEXT}), True)
        native = entry.get("native")
        own = native["content"] if native and native["model"] == self._model else {}
        calls = []
        for index, call in enumerate(entry["calls"]):
            call_id = call.get("id", "") if own and _USABLE_ID.fullmatch(call.get("id", "")) else None
            if number_calls_from is not None:
                call_id = f"c{number_calls_from + index:08}"  # Nine letters and digits: Mistral takes nothing else.
            function = {
                "name": name_in_history(call["name"], aliases),
                "arguments": dumps(arguments_object(call)).decode(),
            }
            extras = own["calls"][index] if own else {}
            calls.append({"id": call_id, "type": "function", "function": function, **extras})
        message = {"role": "assistant", "content": entry["text"] or None, "tool_calls": calls, **own.get("message", {})}
        return Piece(dumps(message), True, tuple(CallKey(call["function"]["name"], call["id"]) for call in calls))


def _declaration(tool: Declaration) -> object:
    function = {"name": tool.name, "description": tool.description, "parameters": {"properties": {}, **tool.parameters}}
    return {"type": "function", "function": function}


def _user_part(part: dict[str, Any]) -> dict[str, Any]:
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    mime_type, data = part["mime_type"], part["data"]
    if mime_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": f"data:{mime_type};base64,{data}"}}
    if mime_type in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": data, "format": _AUDIO_FORMATS[mime_type]}}
    if mime_type == "application/pdf":
        return {"type": "file", "file": {"filename": "attachment.pdf", "file_data": f"data:{mime_type};base64,{data}"}}
    # An error here would permanently break a conversation that began with a provider that can read this type.
    return {"type": "text", "text": f"(An attachment of type {mime_type}, which cannot be shown to you.)"}


def _results(stored: str, calls: tuple[CallKey, ...]) -> Piece:
    messages = (
        dumps({"role": "tool", "tool_call_id": call.id, "content": dumps(result).decode()})
        for call, result in zip(calls, loads(stored)["results"], strict=True)
    )
    return Piece(b",".join(messages))
