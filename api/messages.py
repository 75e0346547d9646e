"""A message as it is stored: an entry for the model's history, and its text and attachments for readers."""

from typing import NamedTuple

from offpath.formats import history
from offpath.settings import Settings

from .problems import invalid
from .schemas.requests import Content, MediaPart, TextPart

MEDIA_BYTES_PER_WEIGHT = 40  # A model counts a picture as far less than its size.


class StoredMessage(NamedTuple):
    entry: history.Entry
    text: str
    attachments: list[str]


def stored_message(content: Content, settings: Settings, field: str, role: str = "user") -> StoredMessage:
    parts = [TextPart(text=content)] if isinstance(content, str) else content
    parts = [part for part in parts if isinstance(part, MediaPart) or part.text.strip()]
    text = "\n".join(part.text for part in parts if isinstance(part, TextPart))
    media = [part for part in parts if isinstance(part, MediaPart)]
    if not parts:
        raise invalid([(field, "it is empty")])
    check_length(text, settings, field)
    if role == "user":
        weight = len(text.encode()) + sum(len(part.data) for part in media) // MEDIA_BYTES_PER_WEIGHT + 50
        entry: history.Entry = {"role": "user", "weight": weight, "parts": [*map(_stored_part, parts)]}
    elif media:
        raise invalid([(field, "an assistant's message can hold only text")])
    else:
        entry = {"role": "model", "text": text, "calls": []}
    return StoredMessage(entry, text, [part.mime_type for part in media])


def _stored_part(part: TextPart | MediaPart) -> history.TextPart | history.MediaPart:
    return {"text": part.text} if isinstance(part, TextPart) else {"mime_type": part.mime_type, "data": part.data}


def check_length(text: str, settings: Settings, field: str) -> None:
    if len(text) > settings.max_message_chars:
        raise invalid([(field, f"it is over {settings.max_message_chars:,} characters (OFFPATH_MAX_MESSAGE_CHARS)")])
