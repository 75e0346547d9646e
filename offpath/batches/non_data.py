"""Rows below a header that are not data: blanks, footers, totals and the header again."""

import re
from typing import Literal

from offpath.toolkit.text import one_line

from . import postgres
from .header import folded
from .rows import CODE_FENCE, Record, unreadable

MAX_LABEL_CHARS = 60
_TOTAL = re.compile(
    r"(?:(?:grand[ -]?)?(?:totals?|sum)|total général|total general|totale|totaal|totalt|summe|summa|suma|gesamt\w*"
    r"|average|итого|合計|合计|总计)(?:\s*[:(0-9].*|\s+(?:for|of|amount|due|sum)\b.*)?|.+ total",
    re.IGNORECASE,
)
_Kind = Literal["blank", "data", "header", "footer", "total", "subtotal", "rule"]
_LABELS = re.compile(
    rf"(?P<footer>{postgres.FOOTER.pattern})|(?P<blank>{postgres.TIMING.pattern}|{CODE_FENCE}\w*)"
    r"|(?P<rule>:?[-=─]{3}[-=─+]*:?)|(?P<subtotal>(?i:sub[ -]?total|zwischensumme)\b.*)"
)


class NonData:
    """Show it every row with `observe`, and then `judge` each."""

    def __init__(self, headings: list[str]) -> None:
        self._headings = list(map(folded, headings))
        self._named = sorted(filter(None, self._headings))
        self._labels = {_bare(heading) for heading in headings}
        self.last_row: Record = (0, [])
        self.total_line = 0  # That of a total with no label, which only its numbers give away.
        self._last_data_line = 0
        self._rows = self._blanks = 0  # Since the last footer.
        self._any_other = False  # Most files hold only data, and need not be judged again.

    def observe(self, line: int, cells: list[str]) -> bool:
        """Returns whether the row may hold values. Raises BadUpload."""
        kind = self._kind(cells)
        if kind == "data":
            self._rows += 1
            self.last_row = line, cells
            # A lone cell below a total is a note, such as the date of the report.
            if len(self._named) < 2 or len(cells) - cells.count("") > 1:
                self._last_data_line = line
            return True
        self._any_other = True
        if kind == "footer":
            self._check_count(line, _label(cells))
        elif kind == "blank":
            self._blanks += 1
        elif kind == "header" and len(self._named) > 1:
            if list(map(folded, cells))[: len(self._headings)] != self._headings[: len(cells)]:
                raise unreadable(line, "it repeats the header in another order; send each table on its own")
        elif kind != "rule":
            self._rows += 1
        return kind in ("total", "subtotal")

    def judge(self, line: int, cells: list[str]) -> str | Literal[True] | None:
        """None for data, True for what is surely not, and otherwise why it may not be."""
        if line == self.total_line:
            return "it looks like a total, since it holds the sum of the rows above"
        kind = self._kind(cells) if self._any_other else "data"
        if kind == "data" or (kind == "total" and line < self._last_data_line):
            return None
        if kind in ("blank", "footer") or (kind == "header" and len(self._named) > 1):
            return True
        looks = {"header": "repeats the header", "rule": "looks like a ruled line"}.get(kind, "looks like a total")
        return f'"{one_line(_label(cells), 40)}" {looks}'

    def _kind(self, cells: list[str]) -> _Kind:
        if not (label := _label(cells)):
            return "blank"
        if _bare(label) in self._labels and sorted(filter(None, map(folded, cells))) == self._named:
            return "header"
        if len(label) > MAX_LABEL_CHARS:
            return "data"
        if not (found := _LABELS.fullmatch(label)):
            return "total" if _TOTAL.fullmatch(label) else "data"
        if found["subtotal"]:
            return "subtotal"
        filled = [cell for cell in cells if cell.strip()]
        if found["rule"]:
            return "data" if any(cell.strip(" :-=─+") for cell in filled) else "rule"
        return "data" if len(filled) > 1 else "footer" if found["footer"] else "blank"

    def _check_count(self, line: int, footer: str) -> None:
        """psql -A writes a value's line break as it is, which makes two rows of one."""
        count = int(footer[1:].split()[0])
        if not self._rows <= count <= self._rows + self._blanks:
            cause = f"the footer says {footer}, but the table has {self._rows:,}"
            raise unreadable(line, f"{cause}; export it with psql --csv, or delete the footer if the rows are right")
        self._rows = self._blanks = 0


def _label(cells: list[str]) -> str:
    for cell in cells:
        if label := cell.strip():
            return label
    return ""


def _bare(heading: str) -> str:
    """Files that were joined may each begin with a byte order mark."""
    return heading.strip(' \ufeff"').casefold()
