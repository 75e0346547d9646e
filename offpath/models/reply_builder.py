"""Collects a model's reply as it arrives, and decides whether it is an answer, calls or an error."""

from abc import ABC, abstractmethod
from typing import Any

from offpath.formats.history import ModelEntry, RequestedCall
from offpath.models.base import ModelError, Reply, Usage
from offpath.models.failures import MAX_QUOTED_CHARS, unusable

# Finish reasons are Gemini's, in lower case. New ones may appear: any not listed means that the text was cut off.
_WHOLE = {"stop", "unexpected_tool_call"}  # The second comes with an undeclared call, which the caller rejects.
_MALFORMED = {"malformed_function_call", "malformed_response"}
_BLOCKED = {
    "blocklist",
    "escalation",
    "image_prohibited_content",
    "image_recitation",
    "image_safety",
    "language",
    "model_armor",
    "prohibited_content",
    "pup_limited_disabled",
    "recitation",
    "safety",
    "spii",
}


class ReplyBuilder(ABC):
    def __init__(self, model: str) -> None:
        self.model = model
        self.texts: list[str] = []
        self.usage = Usage()
        self.finish: str | None = None
        self.finish_message = ""

    @abstractmethod
    def add(self, chunk: dict[str, Any]) -> str:
        """Take in a whole reply or a piece of a stream, and return its new text."""

    @abstractmethod
    def calls(self) -> list[RequestedCall]: ...

    @abstractmethod
    def native(self) -> object:
        """What the same model needs back besides the text and calls, if anything."""

    def conclude(self) -> Reply:
        text, calls, finish = "".join(self.texts), self.calls(), self.finish
        has_text = bool(text.strip())
        if finish is None and (has_text or calls):
            raise unusable("Its reply broke off.")
        if finish in _MALFORMED or (finish == "unexpected_tool_call" and not calls):
            raise self._error("malformed_call", "The model wrote a call that cannot be read", retryable=True)
        if finish in _WHOLE and (has_text or calls):
            if not all(call["name"] for call in calls):
                raise self._error("malformed_call", "The model wrote a call with no name", retryable=True)
            entry: ModelEntry = {"role": "model", "text": text, "calls": calls}
            if native := self.native():
                entry["native"] = {"model": self.model, "content": native}
            return Reply(entry, self.usage)
        if has_text:  # Calls in a reply that stops short may be incomplete, or the first of several, so none runs.
            return Reply({"role": "model", "text": text, "calls": []}, self.usage, cut_off=finish)
        if finish in _BLOCKED:
            raise self._error("blocked", "The model's provider blocked the reply", retryable=False)
        if calls:
            raise self._error("malformed_call", "The model's calls were cut off", retryable=True)
        raise self._error("empty_reply", "The model gave an empty reply", retryable=finish != "max_tokens")

    def _error(self, code: str, summary: str, *, retryable: bool) -> ModelError:
        message = f"{summary} (finish reason: {self.finish or 'none'}). {self.finish_message[:MAX_QUOTED_CHARS]}"
        return ModelError(code, message.strip(), retryable)


def text_of(value: object) -> str:
    """A field that must be text, or missing."""
    if not isinstance(value, str | None):
        raise TypeError("not text")
    return value or ""
