"""Reads one JSON document of calls piece by piece, so that it is never all in memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

from offpath import jsontext
from offpath.toolkit.text import one_line

from .rows import MAX_ROW_CHARS, BadUpload, row_too_large, unreadable
from .text import Text

MAX_OPTIONS = 30
_SPACE = re.compile(r"[ \t\r\n]*")
_find_end = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode  # The value itself is read by jsontext.


def read_calls(text: Text) -> Iterator[tuple[int, str]]:
    """Each call's line and JSON."""
    return ((line, value) for name, line, value in _Scanner(text).members() if name is None)


def read_options(text: Text) -> Iterator[tuple[str, Any] | None]:
    """Yields the members other than `calls`, even those after it, and None for each call that it skips."""
    for name, line, value in _Scanner(text).members():
        try:
            yield None if name is None else (name, jsontext.loads_bounded(value.encode()))
        except ValueError as error:
            raise unreadable(line, f"{one_line(str(name), 40)} is not valid JSON: {error}") from None


class _Scanner:
    """Cuts […] or {"calls": […], …} into the text of each call and each other member."""

    def __init__(self, text: Text) -> None:
        text.rewind()
        self._text = text
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._exhausted = False

    def members(self) -> Iterator[tuple[str | None, int, str]]:
        """Yields each member's name (None for a call), the line that it begins on, and its JSON."""
        if self._peek() == "[":
            yield from self._calls()
        else:
            yield from self._object()
        if self._peek():
            raise self._fault("text follows the JSON; send JSON Lines as application/jsonl, or in a .jsonl file")

    def _calls(self) -> Iterator[tuple[None, int, str]]:
        self._expect("[", "calls must be a list")
        yield from ((None, self._line, self._value()) for _ in self._items("]"))

    def _object(self) -> Iterator[tuple[str | None, int, str]]:
        names: set[str] = set()
        self._expect("{", 'the body must be a list of calls, or an object such as {"calls": […]}')
        for _ in self._items("}"):
            if self._peek() != '"':
                raise self._fault("a name in double quotes should follow")
            name = json.loads(self._value())
            if name in names or len(names) == MAX_OPTIONS:
                raise self._fault("a field is given twice, or there are too many")
            names.add(name)
            self._expect(":", "':' should follow")
            if name == "calls":
                yield from self._calls()
            else:
                yield name, self._line, self._value()
        if "calls" not in names:
            raise unreadable(None, 'the body has no "calls"; send JSON Lines as application/jsonl, or in a .jsonl file')

    def _items(self, closer: str) -> Iterator[None]:
        while self._peek() != closer:
            yield
            if self._peek() != closer:
                self._expect(",", f"',' or '{closer}' should follow")
                if self._peek() == closer:
                    raise self._fault("a comma is followed by nothing")
        self._at += 1

    def _expect(self, mark: str, cause: str) -> None:
        if self._peek() != mark:
            raise self._fault(cause)
        self._at += 1

    def _peek(self) -> str:
        """Skip space, and make sure that the buffer holds any value of a permitted size."""
        for _ in range(2):
            if len(self._buffer) - self._at <= MAX_ROW_CHARS and not self._exhausted:
                rest = self._buffer[self._at :]
                more = self._text.read(2 * MAX_ROW_CHARS, self._line + rest.count("\n"))
                self._buffer, self._at, self._exhausted = rest + more, 0, len(more) < 2 * MAX_ROW_CHARS
            mark = self._buffer[self._at : self._at + 1]
            if not mark or mark not in " \t\r\n":
                return mark
            self._advance(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
        raise row_too_large(self._line)

    def _value(self) -> str:
        self._peek()
        start = self._at
        try:
            _, end = _find_end(self._buffer, start)
        except json.JSONDecodeError as error:
            cut_short = error.msg.startswith("Unterminated") and not self._exhausted
            if cut_short or error.pos - start > MAX_ROW_CHARS:
                raise row_too_large(self._line) from None
            self._advance(error.pos)
            raise self._fault(f"it is not valid JSON: {error.msg.removesuffix(' starting at').lower()}") from None
        except RecursionError:
            raise self._fault(f"it nests deeper than {jsontext.MAX_DEPTH} levels") from None
        if end - start > MAX_ROW_CHARS:
            raise row_too_large(self._line)
        self._advance(end)
        return self._buffer[start:end]

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _fault(self, cause: str) -> BadUpload:
        at_end = self._exhausted and self._at >= len(self._buffer)
        return unreadable(self._line, "the JSON ends too early" if at_end else cause)
