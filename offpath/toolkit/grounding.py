"""Catches invented arguments: a marked value must appear in what the user wrote or in an earlier result."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

from pydantic_core import to_jsonable_python

from offpath.history import Entry
from offpath.toolkit.signals import MAX_PROBLEMS, Rejected
from offpath.toolkit.text import one_line

# Thai, Lao, Khmer, Burmese, Chinese, Japanese and Korean put no space between a value and the next word.
_LETTER = r"[^\W\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_DIGIT_RUN = re.compile(r"[0-9]+(?:[.,'][0-9]+)*")
_SPACED = re.compile(r"(?<![0-9.,])[1-9][0-9]{0,2}(?: [0-9]{3}){1,10}(?:[.,][0-9]+)?(?![0-9])")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}([.,'])(?:[0-9]{2,3}\2)*[0-9]{3})(?:(?!\2)[.,]([0-9]+))?")
_IS_LETTER = re.compile(_LETTER).match
_UNUSUAL = re.compile(r"[^\D0-9]|[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_LOOKALIKES = str.maketrans("‐‑‒–—−’٬٫", "------',.")


class Grounded:
    """Marks an argument that the model may not make up: `order_id: Annotated[int, Grounded]`."""


def ungrounded(values: list[tuple[str, Any]], history: Iterable[Entry]) -> list[tuple[str, Any]]:
    """Those of the values that this history does not hold. It is read no further than needed."""
    missing = [(pair, _finder(pair[1])) for pair in values]
    for entry in history if missing else ():
        passage = _Passage(" | ".join(_trusted_texts(entry)))
        missing = [(pair, found_in) for pair, found_in in missing if not found_in(passage)]
        if not missing:
            break
    return [pair for pair, _ in missing]


def ungrounded_error(values: list[tuple[str, Any]]) -> Rejected:
    problems = [
        (one_line(place, 100), f"{one_line(_as_text(value), 100)} is not in the user's messages or an earlier result")
        for place, value in values[:MAX_PROBLEMS]
    ]
    listed = "; ".join(f"{place}: {cause}" for place, cause in problems)
    return Rejected("ungrounded", f"The tool did not run. {listed}. Do not guess: ask the user for it.", problems)


class _Passage:
    def __init__(self, text: str) -> None:
        self.text = _fold(text)

    @cached_property
    def numbers(self) -> set[Decimal]:
        numbers, text = set(), self.text
        for match in (*_DIGIT_RUN.finditer(text), *_SPACED.finditer(text)):
            start, end = match.span()
            before = text[max(start - 1, 0) : start]
            if not _IS_LETTER(before) and not _IS_LETTER(text, end):
                readings = [Decimal(reading) for reading in _readings(match[0].replace(" ", "'"))]
                numbers.update(readings)
                if before == "-" and not _IS_LETTER(text[max(start - 2, 0) : start - 1]):
                    numbers.update(reading.copy_negate() for reading in readings)
        return numbers


def _readings(run: str) -> Iterator[str]:
    """What digits with separators may mean: 4,821 is 4821 or 4.821, but holds neither 4 nor 821."""
    if grouped := _GROUPED.fullmatch(run):
        yield f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    if re.fullmatch(r"[0-9]+([.,][0-9]+)?", run):
        yield run.replace(",", ".")
    if not grouped and "," in run:  # A list without spaces.
        yield from (part for part in run.split(",") if re.fullmatch(r"[0-9]+(\.[0-9]+)?", part))


def plain_value(value: Any) -> Decimal | str:
    """What is looked for in the conversation."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return Decimal(repr(value) if isinstance(value, float) else value)
    return _as_text(value)


def _finder(value: Any) -> Callable[[_Passage], bool]:
    value = plain_value(value)
    if isinstance(value, Decimal):
        return lambda passage: value in passage.numbers
    text = _fold(value)
    if not text:
        return lambda passage: True
    # bob@example.com is no token of jim.bob@example.com, nor A-12 of A-12-B; Paris is one of London-Paris.
    joiner = "[-.+@]" if re.search(r"[-.@]", text) else "[.@]"
    joined_before, joined_after = re.compile(rf"{_LETTER}{joiner}?$"), re.compile(rf"{joiner}?{_LETTER}")
    whole_number = Decimal(text) if re.fullmatch(r"[1-9][0-9]*", text) else None

    def found_in(passage: _Passage) -> bool:
        if whole_number is not None:
            return whole_number in passage.numbers
        start = passage.text.find(text)
        while start >= 0:
            end = start + len(text)
            before = _IS_LETTER(text[0]) and joined_before.search(passage.text, max(start - 2, 0), start)
            if not before and not (_IS_LETTER(text[-1]) and joined_after.match(passage.text, end)):
                return True
            # Skipping most of a long value keeps the search linear on repetitive text.
            start = passage.text.find(text, start + max(1, len(text) - 100))
        return False

    return found_in


def _as_text(value: Any) -> str:
    return str(to_jsonable_python(value, fallback=str, bytes_mode="base64")) if type(value) is not str else value


def _fold(text: str) -> str:
    """One spelling for every letter case, width, script of digits and kind of space."""
    if not text.isascii():
        # NFKC would spell № as "No" and join it to the number.
        text = unicodedata.normalize("NFKC", re.sub("[№º™]", " ", text)).translate(_LOOKALIKES)
        text = _UNUSUAL.sub(lambda match: str(unicodedata.decimal(match[0], "")), text)
    return " ".join(text.casefold().split())


def _trusted_texts(entry: Entry) -> Iterator[str]:
    if entry["role"] == "user":
        yield from (str(part.get("text", "")) for part in entry["parts"])
    elif entry["role"] == "results":
        pending = [result.get("output") for result in entry["results"]]
        while pending:
            item = pending.pop()
            if isinstance(item, dict):
                pending += [*item, *item.values()]
            elif isinstance(item, list):
                pending += item
            elif isinstance(item, float):
                yield f"{Decimal(repr(item)):f}" + ("000" if item % 1 else "")  # 4.821000 cannot be read as 4821.
            elif item is not None:
                yield str(item)
