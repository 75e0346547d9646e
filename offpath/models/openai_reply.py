"""Reads the replies and errors of Chat Completions servers, which differ in many small ways."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from offpath.formats.history import RequestedCall
from offpath.jsontext import dumps, loads_bounded
from offpath.models.base import ModelError, Usage
from offpath.models.failures import Refusal, error_fields, error_message, status_within
from offpath.models.reply_builder import ReplyBuilder, text_of

_FINISH_REASONS = {
    **dict.fromkeys(("tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "model_length"), "max_tokens"),
    "content_filter": "safety",
}


@dataclass
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)

    def requested(self) -> RequestedCall:
        text = "".join(self.arguments)
        call = RequestedCall(name=self.name, arguments=text)
        with suppress(ValueError):  # The call will be rejected, and the model told why.
            arguments = loads_bounded(text.encode()) if text.strip() else None
            call["arguments"] = {} if arguments is None else arguments
        if self.id:
            call["id"] = self.id
        return call


class OpenAIReplyBuilder(ReplyBuilder):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._calls: list[_Call] = []
        self._open_calls: dict[object, _Call] = {}
        self._reasoning: list[str] = []

    def add(self, chunk: dict[str, Any]) -> str:
        if chunk.get("error") or chunk.get("object") == "error":
            raise openai_error(status_within(error_fields(chunk)), chunk)
        if usage := chunk.get("usage"):
            self.usage = Usage(int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0))
        choice = (chunk.get("choices") or [{}])[0]
        whole = not choice.get("delta") and bool(choice.get("message"))
        message = choice["message"] if whole else choice.get("delta") or {}
        if reason := choice.get("finish_reason") or (whole and "stop"):
            self.finish = _FINISH_REASONS.get(reason.lower(), reason.lower())
        for piece in message.get("tool_calls") or ():
            self._add_call(piece, whole=whole)
        self._reasoning.append(text_of(message.get("reasoning_content")))
        self.texts.append(text_of(message.get("content")) or text_of(message.get("refusal")))
        return self.texts[-1]

    def calls(self) -> list[RequestedCall]:
        return [call.requested() for call in self._calls]

    def native(self) -> object:
        """Thinking models need their reasoning sent back with their calls. Gemini's endpoint needs its signatures."""
        reasoning = "".join(self._reasoning)
        message = {"reasoning_content": reasoning} if reasoning else {}
        return self._calls and {"message": message, "calls": [call.extras for call in self._calls]}

    def _add_call(self, piece: dict[str, Any], *, whole: bool) -> None:
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), text_of(piece.get("id")), text_of(function.get("name"))
        call = None if whole else self._open_calls.get(index)
        if call is None or (name and _starts_another(call, call_id, name, function.get("arguments"))):
            call = self._open_calls[index] = _Call(call_id)
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        if arguments := function.get("arguments"):
            call.arguments.append(arguments if isinstance(arguments, str) else dumps(arguments).decode())
        if extra := piece.get("extra_content"):
            call.extras["extra_content"] = extra


def _starts_another(call: _Call, call_id: str, name: str, arguments: object) -> bool:
    """Some servers give all calls one index, or none; others repeat the name in each piece of one call."""
    if not call.name:
        return False
    if name != call.name or (call_id and call.id and call_id != call.id):
        return True
    if not arguments:  # A closing piece must not become a second call.
        return False
    closed = call.arguments and call.arguments[-1].rstrip().endswith("}")
    return bool(closed) and isinstance(call.requested()["arguments"], dict)


def openai_error(status: int, body: object, retry_after: float | None = None) -> ModelError:
    fields = error_fields(body)
    kinds = fields.get("code"), fields.get("type")
    if "content_filter" in kinds or "content_policy_violation" in kinds:
        return ModelError("blocked", "The model's provider blocked the input.", input_at_fault=True)
    return Refusal(
        status,
        error_message(fields),
        retry_after,
        quota_spent="insufficient_quota" in kinds,
        too_long="context_length_exceeded" in kinds,
        unknown_model="model_not_found" in kinds,
    ).as_error("OPENAI_API_KEY")
