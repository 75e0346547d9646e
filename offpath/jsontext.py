"""JSON as the whole project reads and writes it: integers of any size stay exact, and NaN is not allowed."""

from typing import Any

from pydantic_core import from_json, to_json

MAX_DEPTH = 64
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURAL = bytes(set(range(256)) - set(b'"[]{},'))


def dumps(value: object) -> bytes:
    """Serialise anything Pydantic can. Raises ValueError otherwise."""
    return to_json(value, inf_nan_mode="null")


def loads(text: str | bytes) -> Any:
    """Parse JSON that Offpath wrote. Raises ValueError."""
    return from_json(text, allow_inf_nan=False)


def loads_bounded(text: bytes) -> Any:
    """Parse JSON from outside, refusing nesting past MAX_DEPTH. Raises ValueError."""
    value = loads(text)
    if too_deep(text):
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
    return value


def with_member(object_json: str, name: str, value_json: str) -> str:
    """Adds to an object that is not empty, without parsing it."""
    return f'{object_json[:-1]},"{name}":{value_json}}}'


def too_deep(text: bytes) -> bool:
    """Whether valid JSON nests past MAX_DEPTH. Scanning the text is many times quicker than walking the value."""
    if len(text) <= 2 * MAX_DEPTH:
        return False
    # Counts brackets with replace(), which, unlike count(), stops at a limit and skips quickly over other bytes.
    rest = text.replace(b"[", b"", MAX_DEPTH + 1).replace(b"{", b"", MAX_DEPTH + 1)
    if len(text) - len(rest) <= MAX_DEPTH:
        return False
    brackets = _outline(text).replace(b",", b"")
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # Takes off the innermost level everywhere.
        if not brackets:
            return False
    return True


def count_values(text: bytes) -> int:
    """About how many values parsing would make."""
    marks = _outline(text)
    return marks.count(b",") + marks.count(b"[")


def _outline(text: bytes) -> bytes:
    """The commas and brackets outside strings, with braces as brackets."""
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_BRACKETS, _NOT_STRUCTURAL)
    return b"".join(marks.replace(b'""', b"").split(b'"')[::2])
