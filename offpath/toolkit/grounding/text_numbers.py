"""Finds the numbers in lower-case text, each as a whole: `1 250,50 €` holds 1250.5, and neither 250 nor 50."""

import re
from collections.abc import Iterator

MAX_PREFIX_CHARS = 8  # Room for a sign, a currency and a decimal point before a number.

# Thai, Lao, Khmer, Burmese, Chinese, Japanese and Korean put no space between a value and the next word.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
WORD_CHAR = rf"[^\W{_UNSPACED}]"
# Hebrew and Arabic also join short words, such as "and", to a number or a code.
CODE_CHAR = rf"[^\W{_UNSPACED}\u0590-\u06ff]"

_SIGNS = "$€£¥₹₽₩₺₪₫₴₦₱฿"
_CURRENCY_CODES = (
    "usd|eur|gbp|jpy|cny|rmb|inr|chf|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|ron|rub|uah|brl|mxn|ars|clp|cop|zar|"
    "ngn|kes|egp|aed|sar|ils|krw|hkd|twd|sgd|myr|thb|idr|php|vnd|pkr|руб|грн"
)
_END = r"(?![0-9]|[.,:/][0-9])"
_DATE = r"(?:[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{2}-[0-9]{2}-[0-9]{4})(?![-0-9])"
# Each repeat is bounded or possessive, which keeps the search linear.
_NUMBER = re.compile(
    rf"""(?=[0-9(])(?:
      [0-9]++ (?![-.,'/:( ][0-9(]|\))                                           # 4821
    | [0-9]{{2,6}}+ (?:-[0-9]{{2,6}}+){{2,40}}+ (?=[ ])                         # 2027-01-04, 202-555-0143
    | (?<=\+) [0-9]{{1,4}}+ (?:[ .-]|[ -]?\() [0-9]++
        (?:(?:[ .-]|\)[ -]?) [0-9]{{2,}}+){{0,6}} {_END}                        # +44 7700 900123
    | (?:[0-9][ ]?)? \([0-9]{{2,5}}\) [ -]? (?=[0-9 .-]{{6}}) [0-9]{{3,}}+
        (?:[ .-][0-9]{{2,}}+){{0,3}} {_END}                                     # (202) 555-0143
    | (?:(?<![a-z])(?<![a-z]-) | (?<={_CURRENCY_CODES}))
        [1-9][0-9]{{0,2}}+ (?:[ ][0-9]{{3}}(?![0-9])){{1,10}}+
        (?:[.,][0-9]++ | (?![ ][0-9]{{2}}|-[0-9]{{4}}))                         # 1 250,50, but not ab12 100
    | (?:[0-9][ ](?=[0-9]{{3}}[ ]))? [0-9]{{2,6}}+
        (?:(?:-|[ ](?!{_DATE})) [0-9]{{2,6}}+ {_END}){{2,40}}+ (?!-[0-9])       # 9400 1234 5678
    | (?:0[0-9]{{1,5}}+[ ][0-9]{{3,}}+ | [0-9]{{3,5}}+[ ]0[0-9]{{2,}}+) {_END}  # 030 123456
    | [0-9]++ (?:[-.,'/:][0-9]++)*+                                             # 12,50 and 10:30
    )""",
    re.VERBOSE,
)
_DECIMAL = re.compile(r"[0-9]+(?:[.,][0-9]+)?")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}([.,' ])(?:[0-9]{2,3}\2)*[0-9]{3})(?:(?!\2)[.,]([0-9]+))?")
_PRICE_RANGE = re.compile(r"[0-9]+(?:,[0-9]{1,2})?-[0-9]+(?:,[0-9]{1,2})?")
_LONG_ITEMS = re.compile(r"[0-9]{4,}(?:,[0-9]{4,})+|[1-9][0-9]{3,}(?:/[1-9][0-9]{3,})+")

_CURRENCY_WORDS = "euros?|dollars?|pounds?|rupees?|rs|yen|kr|zł|kč|tl|рубл[а-я]+|р|元|円|원"
_UNITS = "kg|mg|lbs?|oz|km|cm|mm|ml|pcs|kb|mb|gb|tb|mins?|hrs?|days?|кг|км|шт"
_SCALE_WORDS = {
    2: "百 hundred",
    3: "千 천 k thousand tausend mil mille mila тыс тысяча тысячи тысяч",
    4: "万 萬 만",
    5: "lakh lakhs",
    6: "百万 백만 million millions millionen mio millón millones milhão milhões milione milioni "
    "млн миллион миллиона миллионов",
    7: "千万 천만 crore crores",
    8: "亿 億 억",
    9: "billion bn milliard milliards milliarde milliarden mrd млрд",
}
_POWERS_OF_TEN = {word: power for power, words in _SCALE_WORDS.items() for word in words.split()}
_SCALES = "|".join(
    rf" ?{word}(?!{CODE_CHAR})" if re.match(CODE_CHAR, word) else word
    for word in sorted(_POWERS_OF_TEN, key=len, reverse=True)
)
_BEFORE = re.compile(
    rf"(?P<minus>(?<!{CODE_CHAR})(?<![-)%])-)?"
    rf"(?P<currency>[{_SIGNS}] ?|(?<!{CODE_CHAR})(?:{_CURRENCY_CODES}|rs|rp) ?)?"
    rf"(?P<inner_minus>(?<=[{_SIGNS} ])-)?(?P<point>(?<![^-+=(\s{_SIGNS}])\.)?\Z"
)
_AFTER = re.compile(
    rf"(?P<scale>(?! k(?![{_SIGNS}]))(?:{_SCALES}))?"  # "50 k€" has a scale, and "4821 k thanks" has none.
    rf"(?:(?P<currency> ?(?:[{_SIGNS}]|(?:{_CURRENCY_CODES}|{_CURRENCY_WORDS})(?!{CODE_CHAR})))|(?:{_UNITS}))?"
)
_IS_CODE_CHAR = re.compile(CODE_CHAR).match
# After these a hyphen may be a dash or a minus: "no:-4821", "注文-4821".
_MAY_BE_DASH = re.compile(r"(?:(?<=\w:)|(?<=\w))-").match
_AFTER_SCALE = re.compile("(?<=[0-9][百千万萬亿億천만억])").match

Found = tuple[int, int, list[str]]


def find_numbers(text: str) -> Iterator[Found]:
    """Yields each number's start, its end and the amounts that it may mean: none for a phone number or a time."""
    for match in _NUMBER.finditer(text):
        start, end = match.span()
        digits = match[0]
        if digits.isdigit() or not _is_list(text, start, digits):
            yield _read(text, start, end)
        else:
            for item in re.split("," if "," in digits else "/", digits):
                yield _read(text, start, start + len(item))
                start += len(item) + 1


def is_amount(digits: str) -> bool:
    """12345.67 and 1.234.567 are amounts, and 202.555.0143 is not."""
    return bool(_DECIMAL.fullmatch(digits) or _GROUPED.fullmatch(digits))


def _is_list(text: str, start: int, digits: str) -> bool:
    """Numbers with no space between them: 4820,4821 and 1,2,3, but not 12,50."""
    if "," not in digits or " " in digits:
        return bool(_LONG_ITEMS.fullmatch(digits))
    before = text[start - 1 : start]
    if before == "[":
        return True
    if _GROUPED.fullmatch(digits) or _PRICE_RANGE.fullmatch(digits):
        return False
    return before == "," or not _DECIMAL.fullmatch(digits) or bool(_LONG_ITEMS.fullmatch(digits))


def _read(text: str, start: int, end: int) -> Found:
    digits = text[start:end]
    before, after = _BEFORE.search(text, max(start - MAX_PREFIX_CHARS, 0), start), _AFTER.match(text, end)
    assert before and after  # Both match empty text.
    in_code = start and not before[0] and _IS_CODE_CHAR(text, start - 1)
    if in_code or _IS_CODE_CHAR(text, after.end()) or _AFTER_SCALE(text, start):
        return start, end, []
    if digits.isdigit():
        amounts = [f"0.{digits}" if before["point"] else digits]
        start -= bool(before["point"])
    else:
        amounts = _amounts(digits, before["currency"] or after["currency"])
    if after["scale"]:
        amounts = [f"{amount}e{_POWERS_OF_TEN[after['scale'].strip()]}" for amount in amounts]
    if amounts and (before["minus"] or before["inner_minus"]):
        negative = [f"-{amount}" for amount in amounts]
        if before["minus"] and _MAY_BE_DASH(text, before.start()):
            return start, end, amounts + negative
        return start - 1, end, negative
    return start, end, amounts


def _amounts(digits: str, currency: str | None) -> list[str]:
    """4,821 is 4821 or 4.821. As money it is 4821, except in a price such as $3.499."""
    amounts = []
    if grouped := _GROUPED.fullmatch(digits):
        amounts.append(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
        if currency and not (grouped[2] == "." and currency.strip() in ("$", "£", "usd", "gbp")):
            return amounts
    if _DECIMAL.fullmatch(digits):
        amounts.append(digits.replace(",", "."))
    return amounts
