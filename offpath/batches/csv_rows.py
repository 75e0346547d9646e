"""CSV files as people save them: a heading per argument, in any case and order, among other columns."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from offpath.toolkit import Tool
from offpath.toolkit.text import one_line

from .cells import Cell, Habits
from .options import ReadingOptions
from .rows import MAX_ROW_CHARS, BadUpload, RawRow, row_too_large, unreadable
from .text import Text

MAX_COLUMNS = 1000
MAX_HEADER_CHARS = 50_000
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 10  # Room for a title, or Excel's "sep=;".
_NOT_IN_A_NAME = re.compile(r"[\W_]+")
_LINES_ABOVE_HEADER = 1000  # Blank ones included.

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))


class Layout(NamedTuple):
    """What it takes to write the file's columns again beside the results."""

    headings: list[str]
    arguments: list[str | None]  # For each column, if it is one's.
    extras: dict[str, int]  # The other columns' places, by distinct names.
    has_mark: bool


class _Header(NamedTuple):
    complete: bool
    matches: int
    delimiter: str
    line: int
    headings: list[str]


class CsvRows:
    """Raises BadUpload if the header does not fit the tool."""

    def __init__(self, text: Text, tool: Tool, options: ReadingOptions) -> None:
        self._text = text
        self._tool = tool.name
        schema = tool.declaration.parameters
        properties: dict[str, Any] = schema.get("properties", {})
        self._required = dict.fromkeys(schema.get("required", ()))
        self._names = list(properties)
        self._by_folded = {_folded(name): name for name in properties}
        self._header = header = self._find_header()
        arguments = [self._argument_for(heading) for heading in header.headings]
        self._check_header(arguments)
        others = [at for at, name in enumerate(arguments) if name is None]
        self._id_place = next((at for at, name in enumerate(header.headings) if _folded(name) == "customid"), None)
        extras = _distinct_names({at: header.headings[at] for at in others if at != self._id_place})
        self.layout = Layout(header.headings, arguments, extras, text.has_mark)
        self.headings = {name: header.headings[at].strip() for at, name in enumerate(arguments) if name}
        habits = Habits(options.decimal, options.date_order, header.delimiter == ",")
        self._cells = [(at, name, Cell(properties[name], schema, habits)) for at, name in enumerate(arguments) if name]

    def __iter__(self) -> Iterator[RawRow | None]:
        """None stands for a stretch without rows."""
        for line, cells in self._records(self._header.delimiter):
            yield self._row(line, cells) if cells and line > self._header.line else None

    def _row(self, line: int, cells: list[str]) -> RawRow:
        headings = self._header.headings
        faults = []
        if len(cells) > len(headings) and any(map(str.strip, cells[len(headings) :])):
            cause = f"it has {len(cells)} cells, and the header {len(headings)}; put a cell that holds the separator"
            faults.append(("", f"{cause} in double quotes"))
        elif len(cells) > 1 and cells == headings:
            faults.append(("", "it repeats the header"))
        whole_row_is_bad = bool(faults)
        cells = cells[: len(headings)] + [""] * (len(headings) - len(cells))
        kept: list[str | None] = list(cells)
        arguments: dict[str, Any] = {}
        for at, name, cell in () if whole_row_is_bad else self._cells:
            text = cells[at]
            if text and not text.isspace():
                try:
                    value = arguments[name] = cell.read(text)
                except ValueError as error:
                    arguments[name] = value = text
                    faults.append((name, str(error)))
                if type(value) in (str, int) and str(value) == text:
                    kept[at] = None
            elif name in self._required and cell.may_be_null:
                arguments[name] = None
            elif name in self._required:
                faults.append((name, "it is empty, and a value is required"))
        custom_id = None if self._id_place is None else cells[self._id_place] or None
        return RawRow(line, self._tool, arguments, custom_id, kept, faults)

    def _records(self, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Each record with the line that it begins on. A blank one has no cells."""
        line = start = 1
        room = MAX_ROW_CHARS

        def lines() -> Iterator[str]:
            nonlocal line, room
            while text := self._text.read(room + 1, line, one_line=True):
                line, room = line + 1, room - len(text)
                if room < 0:
                    raise row_too_large(start)
                yield text

        self._text.rewind()
        try:
            for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=strict):
                yield start, cells if any(map(str.strip, cells)) else []
                start, room = line, MAX_ROW_CHARS
        except csv.Error as error:
            unclosed = "unexpected end" in str(error)
            cause = (
                "a quote is never closed" if unclosed else 'text follows a closing quote; write a quote in a cell as ""'
            )
            raise unreadable(start, cause) from None

    def _find_header(self) -> _Header:
        """The first row that names all required arguments, or else the very first, split so as to name the most."""
        candidates: list[_Header] = []
        for delimiter in _DELIMITERS:
            try:
                candidates.extend(self._possible_headers(delimiter))
            except BadUpload as fault:
                if fault.code != "upload_too_large":  # Split wrongly, a quote may never seem to close.
                    raise
        if not candidates:
            limits = f"at most {MAX_COLUMNS:,} columns and {MAX_HEADER_CHARS:,} characters"
            raise unreadable(None, f"it is empty, or does not begin with a header of {limits}")
        return max(candidates, key=lambda header: (header.complete, -header.line, header.matches, len(header.headings)))

    def _possible_headers(self, delimiter: str) -> Iterator[_Header]:
        records = islice(self._records(delimiter, strict=False), _LINES_ABOVE_HEADER)
        for line, cells in islice(_rows_below_titles(records), _ROWS_ABOVE_HEADER):
            if len(cells) > MAX_COLUMNS or sum(map(len, cells)) > MAX_HEADER_CHARS:
                return
            named = {self._argument_for(cell) for cell in cells} - {None}
            complete = bool(named) and named >= self._required.keys()
            yield _Header(complete, len(named), delimiter, line, cells)
            if complete:
                return

    def _argument_for(self, heading: str) -> str | None:
        return heading.strip() if heading.strip() in self._names else self._by_folded.get(_folded(heading) or " ")

    def _check_header(self, arguments: list[str | None]) -> None:
        header = self._header
        found = one_line(", ".join(header.headings))
        if repeated := [name for name, count in Counter(arguments).items() if name and count > 1]:
            raise unreadable(header.line, f"more than one column is for {repeated[0]}; the header has: {found}")
        if missing := [name for name in self._required if name not in arguments]:
            raise unreadable(
                header.line, f"{self._tool} needs a column for {', '.join(missing)}; the header has: {found}"
            )
        if self._names and not header.matches:
            wanted = one_line(", ".join(self._names))
            raise unreadable(
                header.line, f"no column is an argument of {self._tool} ({wanted}); the header has: {found}"
            )


def _rows_below_titles(records: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """Those that may be a header. A row inside a table is not, even if it names arguments: those above would be lost.

    A title is one lone cell, or narrower than the header, or set apart by a blank row.
    """
    widths_above: list[int] = []
    for line, cells in records:
        if not cells:
            widths_above = []
            continue
        width = sum(bool(cell.strip()) for cell in cells)
        if widths_above == [1] or width > max(widths_above, default=0):
            yield line, cells
        widths_above.append(width)
        if len(widths_above) == _ROWS_ABOVE_HEADER:
            return


def _folded(name: str) -> str:
    return _NOT_IN_A_NAME.sub("", unicodedata.normalize("NFKC", name)).casefold()


def _distinct_names(headings: dict[int, str]) -> dict[str, int]:
    places: dict[str, int] = {}
    for at, heading in headings.items():
        name = heading.strip() or f"column {at + 1}"
        while name in places:
            name = f"{name} (column {at + 1})"
        places[name] = at
    return places
