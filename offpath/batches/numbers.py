"""Numbers as people write them, with one decimal mark for a whole column."""

import math
import re

from .evidence import Ambiguous, Evidence
from .rows import StoredNumber

MAX_NUMBER_CHARS = 200
_GROUP_MARKS = " '’\u00a0\u202f\u2009"
_NUMBERS = {
    name: re.compile(
        rf"(?P<sign>[-+]?)(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<group>[{other}{_GROUP_MARKS}])"
        rf"(?:[0-9]{{2,3}}(?P=group))*[0-9]{{3}})(?:[{mark}](?P<part>[0-9]*))?(?P<power>[eE][-+]?[0-9]{{1,3}})?"
    )
    for name, mark, other in (("point", ".", ","), ("comma", ",", "."))
}
# Most cells are like these, and need no more work. Three decimals could be a group of thousands.
_PLAIN = re.compile(r"-?[0-9]{1,30}(?:([.,])(?:[0-9]{1,2}|[0-9]{4,30}))?")
_MARK_NAMES = {".": "point", ",": "comma"}
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥￥₹₩₽₺₪₫฿₴₦₱]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr|zł|Kč)"
_MONEY = re.compile(rf"(?P<sign>[-+]?)(?P<before>{_CURRENCY})?\s*(?P<amount>.*?)\s*(?P<after>{_CURRENCY})?")
_TO_ASCII = str.maketrans("０１２３４５６７８９．，－−", "0123456789.,--")


class NumberColumn:
    """Call `observe` with every cell, then `settle` once, then `read` each cell."""

    def __init__(self, stated: str | None, whole: bool) -> None:
        self._stated = self._mark = stated
        self._whole = whole
        self.marks = Evidence()
        self._currencies = Evidence()
        self._unclear: set[str] = set()  # The marks in cells such as 1,250 and 1.250.
        self._unclear_fraction = False  # Whether one of those is a fraction if its mark is the decimal mark.

    def observe(self, line: int, text: str) -> None:
        if type(text) is StoredNumber:
            return
        if plain := _PLAIN.fullmatch(text):
            if plain[1]:
                self.marks.add(_MARK_NAMES[plain[1]], line, text)
            return
        currency, amount = _split_currency(text)
        readings = _readings(amount)
        if readings and currency:
            self._currencies.add(currency, line, text)
        if len(readings) == 1:
            self.marks.add(next(iter(readings)), line, text)
        elif len(set(readings.values())) > 1:
            self._unclear.add("," if "," in amount else ".")
            self._unclear_fraction |= not amount.endswith("000")

    def settle(self, usual: str | None, from_postgres: bool) -> None:
        """Picks the decimal mark. `usual`, which the rest of the file suggests, is not enough alone for fractions."""
        if self._stated or self.marks:
            self._mark = self._stated or self.marks.only
        elif not self._whole:
            # PostgreSQL groups no digits, except in amounts of money, which follow its locale.
            is_plain = from_postgres and usual == "point" and not self._currencies
            self._mark = "point" if is_plain and self._unclear == {"."} else None
        elif self._unclear == {","} and (usual == "point" or (usual is None and self._unclear_fraction)):
            self._mark = "point"
        elif self._unclear == {"."} and usual == "comma" and self._unclear_fraction:
            self._mark = "comma"

    def read(self, text: str) -> int | float:
        if text.isascii() and text.isdigit() and len(text) <= MAX_NUMBER_CHARS:
            return int(text)
        plain = self.read_as_text(text)
        if self._whole and "e" in plain:
            raise ValueError("has an exponent, so a spreadsheet may have dropped digits; write the number in full")
        digits, _, part = plain.partition(".")
        if "e" not in plain and (not part or (self._whole and not part.strip("0"))):
            return int(digits)
        if self._whole:
            raise ValueError("is not a whole number")
        if not math.isfinite(number := float(plain)):
            raise ValueError("is too large a number")
        return number

    def read_as_text(self, text: str) -> str:
        """The number with a decimal point, and no grouping or currency."""
        if type(text) is StoredNumber:
            return str(text)
        if (plain := _PLAIN.fullmatch(text)) and (not plain[1] or _MARK_NAMES[plain[1]] == self._mark):
            return text.replace(",", ".")
        currency, amount = _split_currency(text)
        if not (readings := _readings(amount)):
            raise ValueError("is not a number")
        if currency and len(self._currencies) > 1:
            raise self._currencies.conflict("currencies", "give the currency a column of its own")
        if self._mark in readings:
            return readings[self._mark]
        if self._mark:
            raise Ambiguous(f"is not a number with a decimal {self._mark}")
        point, comma = readings.get("point"), readings.get("comma")
        if point and point == comma:
            return point
        if self.marks:
            raise self.marks.conflict("decimal marks", "write them one way, or state decimal=point or decimal=comma")
        raise Ambiguous(f"is ambiguous: {point} with decimal=point, or {comma} with decimal=comma; state which")


def _split_currency(text: str) -> tuple[str | None, str]:
    text = text.strip().translate(_TO_ASCII)
    in_brackets = text.startswith("(") and text.endswith(")")  # How accounts show a negative amount.
    found = _MONEY.fullmatch(text[1:-1] if in_brackets else text) if len(text) <= MAX_NUMBER_CHARS else None
    if not found or bool(found["before"]) == bool(found["after"]):
        return None, text
    return found["before"] or found["after"], "-" * in_brackets + found["sign"] + found["amount"]


def _readings(text: str) -> dict[str, str]:
    """The plain number under each decimal mark that fits."""
    readings = {}
    for mark, pattern in _NUMBERS.items() if len(text) <= MAX_NUMBER_CHARS else ():
        if (found := pattern.fullmatch(text)) and (found["whole"] or found["part"]):
            digits = found["whole"].replace(found["group"] or " ", "") or "0"
            number = f"{found['sign']}{digits}.{found['part'] or ''}".removesuffix(".")
            readings[mark] = number + (found["power"] or "").lower()
    return readings
