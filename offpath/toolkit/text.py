"""Text from tools and models, made fit to store and show."""

import re
from collections.abc import Iterable

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOT_FOR_A_LINE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def clip(text: str, limit: int) -> str:
    """At most `limit` characters, all of which UTF-8 can encode."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return well_formed(text)


def well_formed(text: str) -> str:
    """A lone surrogate, such as half an emoji, becomes U+FFFD. Two halves side by side are joined."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def one_line(text: str, limit: int = 200) -> str:
    return clip(_NOT_FOR_A_LINE.sub(" ", text).strip(), limit)


def path_text(path: Iterable[str | int]) -> str:
    """A place in the arguments, like `items[0].sku`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message could not be read)"
