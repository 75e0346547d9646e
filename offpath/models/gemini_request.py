"""A prompt as the body of a generateContent request."""

from typing import Any

from offpath.formats.history import Entry, MediaPart, ModelEntry, Result, TextPart
from offpath.jsontext import dumps, loads
from offpath.models.base import Declaration, Prompt
from offpath.models.names import Aliases, aliases_of, name_in_history
from offpath.models.wire import EMPTY_TEXT, CallKey, Declarations, Piece, PieceCache, arguments_object

# Google's documented signature for a call that this model did not write.
FOREIGN_SIGNATURE = "skip_thought_signature_validator"
# Gemini requires a user message before a call, so this one is inserted where there is none.
_CONTINUE = dumps({"role": "user", "parts": [{"text": "(continue)"}]})


class GeminiRequests:
    def __init__(self, model: str) -> None:
        self._model = model
        self._pieces = PieceCache()
        self._declarations = Declarations(_declaration)

    def body(self, prompt: Prompt, continuation: str | None = None) -> bytes:
        body = [b'{"contents":[', b",".join(self._contents(prompt)), b"]"]
        if prompt.system:
            body += b',"systemInstruction":', dumps({"role": "user", "parts": [{"text": prompt.system}]})
        if prompt.tools:
            body += b',"tools":[{"functionDeclarations":', self._declarations.json(prompt.tools), b"}]"
            if prompt.answer_now:
                body.append(b',"toolConfig":{"functionCallingConfig":{"mode":"NONE"}}')
        if continuation:
            body += b',"continuationToken":', dumps(continuation)
        body.append(b"}")
        return b"".join(body)

    def _contents(self, prompt: Prompt) -> list[bytes]:
        contents = []
        cached, message, entries = self._pieces.get, self._message, iter(prompt.history)
        aliases, may_call = aliases_of(tuple(prompt.tools)), False
        for entry in entries:
            json, from_model, calls = cached(message, entry, aliases)
            if calls:
                if not may_call:
                    contents.append(_CONTINUE)
                contents += json, cached(_results, next(entries), calls).json
            else:
                contents.append(json)
            may_call = bool(calls) or not from_model
        return contents

    def _message(self, stored: str, aliases: Aliases) -> Piece:
        entry: Entry = loads(stored)
        if entry["role"] == "model":
            parts = self._model_parts(entry, aliases)
            calls = (part["functionCall"] for part in parts if "functionCall" in part)
            keys = tuple(CallKey(call["name"], call.get("id")) for call in calls)
            return Piece(dumps({"role": "model", "parts": parts}), True, keys)
        if entry["role"] == "results":
            raise ValueError("The history holds results that follow no calls.")
        given: list[TextPart | MediaPart] = entry["parts"] if entry["role"] == "user" else [{"text": entry["text"]}]
        parts = [_user_part(dict(part)) for part in given if part != {"text": ""}]
        return Piece(dumps({"role": "user", "parts": parts or [{"text": EMPTY_TEXT}]}))

    def _model_parts(self, entry: ModelEntry, aliases: Aliases) -> list[dict[str, Any]]:
        native = entry.get("native")
        if native and native["model"] == self._model:
            return list(native["content"]["parts"])
        calls: list[dict[str, Any]] = [
            {"functionCall": {"name": name_in_history(call["name"], aliases), "args": arguments_object(call)}}
            for call in entry["calls"]
        ]
        if not calls:
            return [{"text": entry["text"] or EMPTY_TEXT}]
        calls[0]["thoughtSignature"] = FOREIGN_SIGNATURE
        return [{"text": entry["text"]}, *calls] if entry["text"] else calls


def _declaration(tool: Declaration) -> object:
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}


def _user_part(part: dict[str, Any]) -> dict[str, Any]:
    return part if "text" in part else {"inlineData": {"mimeType": part["mime_type"], "data": part["data"]}}


def _results(stored: str, calls: tuple[CallKey, ...]) -> Piece:
    parts = [
        {"functionResponse": {"name": call.name, "response": _response(result), **({"id": call.id} if call.id else {})}}
        for call, result in zip(calls, loads(stored)["results"], strict=True)
    ]
    return Piece(dumps({"role": "user", "parts": parts}))


def _response(result: Result) -> object:
    if "error" in result:
        return {"error": result["error"]}
    output = result.get("output")
    json = dumps(output)
    # Gemini reads a "$ref" key as a pointer to an attachment, and refuses it. As text, the output loses nothing.
    return {"output": json.decode() if b'"$ref":' in json else output}
