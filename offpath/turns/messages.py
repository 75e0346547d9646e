"""A message as it is stored: an entry for the model's history, and its text and attachments for readers."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from offpath.errors import InvalidRequest
from offpath.formats.history import Entry, MediaPart, TextPart
from offpath.settings import Settings

MEDIA_BYTES_PER_WEIGHT = 40  # A model counts a picture as far less than its size.

Content = str | Sequence[TextPart | MediaPart]


class StoredMessage(NamedTuple):
    entry: Entry
    text: str
    attachments: list[str]


def stored_message(content: Content, settings: Settings, field: str, role: str = "user") -> StoredMessage:
    """Raises InvalidRequest, which names `field`."""
    given: Sequence[TextPart | MediaPart] = [{"text": content}] if isinstance(content, str) else content
    parts: list[TextPart | MediaPart] = []
    texts: list[str] = []
    media: list[MediaPart] = []
    for part in given:
        if "data" in part:
            media.append(cast(MediaPart, part))
            parts.append(part)
        elif part["text"].strip():
            texts.append(part["text"])
            parts.append(part)
    if not parts:
        raise InvalidRequest([(field, "it is empty")])
    text = "\n".join(texts)
    check_length(text, settings, field)
    if role == "user":
        weight = len(text.encode()) + sum(len(part["data"]) for part in media) // MEDIA_BYTES_PER_WEIGHT + 50
        entry: Entry = {"role": "user", "weight": weight, "parts": parts}
    elif media:
        raise InvalidRequest([(field, "an assistant's message can hold only text")])
    else:
        entry = {"role": "model", "text": text, "calls": []}
    return StoredMessage(entry, text, [part["mime_type"] for part in media])


def check_length(text: str, settings: Settings, field: str) -> None:
    if len(text) > settings.max_message_chars:
        cause = f"it is over {settings.max_message_chars:,} characters (OFFPATH_MAX_MESSAGE_CHARS)"
        raise InvalidRequest([(field, cause)])
