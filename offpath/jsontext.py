"""JSON as the whole project reads and writes it: integers of any size stay exact, and NaN is not a number."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json, to_json

MAX_DEPTH = 64


def dumps(value: object) -> bytes:
    """Serialise anything Pydantic can. Raises ValueError otherwise."""
    return to_json(value, inf_nan_mode="null")


def loads(text: str | bytes) -> Any:
    """Parse JSON that Offpath wrote. Raises ValueError."""
    return from_json(text, allow_inf_nan=False)


def loads_bounded(text: bytes) -> Any:
    """Parse JSON from outside, refusing nesting past MAX_DEPTH. Raises ValueError."""
    value = loads(text)
    if text.count(b"[") + text.count(b"{") > MAX_DEPTH and too_deep(value):
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
    return value


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return False
        level = [child for item in level for child in _children(item)]
    return True


def _children(container: Any) -> Iterable[object]:
    children: Iterable[object] = container.values() if isinstance(container, dict) else container
    return children
