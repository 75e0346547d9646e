"""A CSV cell's text as the JSON value that its argument declares. What is ambiguous is refused."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import Any, NamedTuple

from offpath import jsontext
from offpath.toolkit.shapes import Shape, kinds_of
from offpath.toolkit.text import one_line

from .options import DateOrder, DecimalMark

Reader = Callable[[str], Any]
"""Raises a ValueError whose message follows the cell's text."""

_LONGEST_NUMBER = 200
_TRUTH = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_NARROWING = {"format", "enum", "const"}
_MARKS = {"point": ".", "comma": ","}
_GROUP_MARKS = " '’\u00a0\u202f\u2009"
_NUMBERS = {
    mark: re.compile(
        rf"(?P<sign>[-+−]?)(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<group>[{other}{_GROUP_MARKS}])"
        rf"(?:[0-9]{{2,3}}(?P=group))*[0-9]{{3}})(?:[{mark}](?P<part>[0-9]*))?(?P<power>[eE][-+]?[0-9]{{1,3}})?"
    )
    for mark, other in (".,", ",.")
}
_DATE = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})(?:(?:T|,? +)(.+))?")
_NAMED_MONTHS = [form.replace("M", month) for form in ("%d M %Y", "M %d %Y") for month in ("%b", "%B")]
_CLOCK = re.compile(r"([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?)(?:\s*([AP])M)?(.*)", re.IGNORECASE)


class Habits(NamedTuple):
    """What is known of how the file writes values."""

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    commas_separate: bool = True  # Spreadsheets that write 1.234 for 1234 do not separate cells with commas.


class Cell:
    """How to read one argument's cells."""

    def __init__(self, schema: Any, root: dict[str, Any], habits: Habits) -> None:
        shape = Shape([schema], root)
        self.may_be_null = "null" in shape.kinds
        self._readers = _readers(shape, habits)

    def read(self, text: str) -> Any:
        """Raises a ValueError that quotes the text and names the cause."""
        causes = []
        for reader in self._readers:
            try:
                return reader(text)
            except _Ambiguous as error:
                causes = [error.args[0]]
                break
            except ValueError as error:
                causes.append(error.args[0])
        raise ValueError(f'"{one_line(text, 40)}" {causes[0]}')


class _Ambiguous(ValueError):
    pass


def _readers(shape: Shape, habits: Habits) -> list[Reader]:
    """In the order to try them."""
    kinds = shape.kinds
    texts = [branch for branch in shape.branches if "string" in kinds_of(branch)]
    choices = [value for branch in texts for value in branch.get("enum", [branch.get("const")]) if type(value) is str]
    formats = {branch.get("format") for branch in texts}
    takes_any_text = any(_NARROWING.isdisjoint(branch) for branch in texts)
    readers: list[Reader] = []
    if choices and not takes_any_text:
        readers.append(partial(_choice, {choice.casefold(): choice for choice in choices}, frozenset(choices)))
    if formats & {"date", "date-time"}:
        readers.append(partial(_date, habits.date_order))
    if "time" in formats:
        readers.append(_time)
    if takes_any_text and "number" in kinds:  # A Decimal, which is exact only as text.
        return [*readers, partial(_plain_number, habits, False), str]
    if takes_any_text or not kinds:
        return [*readers, str]
    if texts and not readers:  # Such as a UUID.
        return [str.strip]
    if kinds & {"integer", "number"}:
        readers.append(partial(_number, habits, "number" not in kinds))
    if "boolean" in kinds:
        readers.append(_truth)
    if kinds & {"array", "object"}:
        readers.append(_json)
    return [*readers, str] if choices or not readers else readers


def _choice(by_folded: dict[str, str], exact: frozenset[str], text: str) -> str:
    if text in exact:
        return text
    if len(by_folded) == len(exact) and (choice := by_folded.get(text.strip().casefold())) is not None:
        return choice
    raise ValueError("is not one of the choices")


def _truth(text: str) -> bool:
    if (truth := _TRUTH.get(text.strip().lower())) is None:
        raise ValueError("is not true or false")
    return truth


def _json(text: str) -> Any:
    try:
        return jsontext.loads_bounded(text.encode())
    except ValueError:
        raise ValueError('is not JSON; write a list as ["a", "b"] and an object as {"a": 1}') from None


def _number(habits: Habits, whole: bool, text: str) -> int | float:
    if text.isascii() and text.isdigit() and len(text) <= _LONGEST_NUMBER:
        return int(text)
    plain = _plain_number(habits, whole, text)
    if whole and "e" in plain:
        raise ValueError("has an exponent, so a spreadsheet may have dropped digits; write the number in full")
    digits, _, part = plain.partition(".")
    if "e" not in plain and (not part or (whole and not part.strip("0"))):
        return int(digits)
    if whole:
        raise ValueError("is not a whole number")
    if not math.isfinite(number := float(plain)):
        raise ValueError("is too large a number")
    return number


def _plain_number(habits: Habits, whole: bool, text: str) -> str:
    """The number with a decimal point and no grouping."""
    text = text.strip()
    readings = {}
    for mark in _MARKS[habits.decimal] if habits.decimal else ".,":
        found = _NUMBERS[mark].fullmatch(text) if len(text) <= _LONGEST_NUMBER else None
        if found and (found["whole"] or found["part"]):
            sign = "-" if found["sign"] == "−" else found["sign"]
            digits = found["whole"].replace(found["group"] or " ", "") or "0"
            readings[mark] = f"{sign}{digits}.{found['part'] or ''}".removesuffix(".") + (found["power"] or "").lower()
    if not readings:
        raise ValueError(f"is not a number with a decimal {habits.decimal}" if habits.decimal else "is not a number")
    first, *others = dict.fromkeys(readings.values())
    if others and not ("." in text and habits.commas_separate and not whole):
        raise _Ambiguous(f"is ambiguous: {first} with decimal=point, or {others[0]} with decimal=comma; state which")
    return first


def _date(order: DateOrder | None, text: str) -> str:
    text = text.strip()
    if not (found := _DATE.fullmatch(text)):
        return _date_with_named_month(text)
    first, _, second, third, clock = found.groups()
    if len(first) == 4:
        candidates = [(first, second, third)]
    elif len(third) == 4:
        by_order = {"dmy": (third, second, first), "mdy": (third, first, second)}
        candidates = [by_order[order]] if order else list(by_order.values())
    else:
        raise _Ambiguous("is ambiguous: write the year with four digits")
    days: dict[str, None] = {}
    for candidate in candidates:
        with suppress(ValueError):
            days[date(*map(int, candidate)).isoformat()] = None
    if not days:
        raise ValueError("is not a day in the calendar" + (f" with date_order={order}" if order else ""))
    day, *others = days
    if others:
        raise _Ambiguous(f"is ambiguous: {day} with date_order=dmy, or {others[0]} with date_order=mdy; state which")
    return f"{day}T{_time(clock)}" if clock else day


def _date_with_named_month(text: str) -> str:
    words = " ".join(re.split(r"[-\s,.]+", text[:_LONGEST_NUMBER]))
    for form in _NAMED_MONTHS:
        with suppress(ValueError):
            return datetime.strptime(words, form).date().isoformat()
    raise ValueError("is not a date; write it as 2024-12-31")


def _time(text: str) -> str:
    found = _CLOCK.fullmatch(text.strip())
    if not found or (found[3] and not 1 <= int(found[1]) <= 12):
        raise ValueError("has no valid time; write one as 23:59:00")
    hour, rest, half, zone = found.groups()
    hours = int(hour) % 12 + (12 if half.upper() == "P" else 0) if half else int(hour)
    return f"{hours:02}{rest}{':00' if len(rest) == 3 else ''}{zone.strip().replace('UTC', 'Z')}"
