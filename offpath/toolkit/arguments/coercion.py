"""Converts an argument that has the wrong JSON type but only one reading. Every kind of tool uses these rules.

They also enforce a Python tool's declared argument types. By default, Pydantic reads true as 1 and 0 as a date in
1970, and drops a nested model's unknown keys. Its strict mode would refuse 4821.0 and "4821", which lose nothing.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from offpath import jsontext
from offpath.toolkit.arguments.allowed_values import KINDS, AllowedValues
from offpath.toolkit.exceptions import invalid_arguments
from offpath.toolkit.text import path_text

Path = tuple[str | int, ...]
Problems = list[tuple[str, str]]

MAX_EXACT_FLOAT = 2**53 - 1
INEXACT = "it is too large a float to be an exact integer; write every digit, with no point or exponent"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?([eE][-+]?[0-9]{1,2})?")
_TIMESTAMP = re.compile(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?")  # Pydantic would read "2027" as seconds since 1970.
_BOOLEANS = {"true": True, "false": False}


def check_object(arguments: Any) -> None:
    """Raises Rejected unless the arguments are an object that JSON can carry."""
    if isinstance(arguments, str):
        raise invalid_arguments([("", "they must be one valid JSON object, not text")])
    if not isinstance(arguments, dict):
        raise invalid_arguments([("", f"they must be a JSON object, not {KINDS.get(type(arguments), 'this')}")])
    try:
        text = to_json(arguments, inf_nan_mode="constants")
    except ValueError:
        text = b""
    if not text or jsontext.too_deep(text):
        raise invalid_arguments([("", f"they nest deeper than {jsontext.MAX_DEPTH} levels, or hold broken text")])
    if (text.find(b"Infinity") > 0 or text.find(b"NaN") > 0) and (places := list(_not_finite(arguments, ()))):
        raise invalid_arguments([(place, "it should be a finite number") for place in places])


def is_inexact(value: Any) -> bool:
    """Whether it is a float that may have lost digits of the integer that was meant."""
    return type(value) is float and abs(value) > MAX_EXACT_FLOAT


def coerce(allowed: AllowedValues, value: Any, path: Path, problems: Problems) -> Any:
    """A copy, converted to the allowed types. What cannot be converted stays as it is, and is added to `problems`."""
    if allowed.is_open:
        return value
    kind = type(value)
    if kind is dict:
        if allowed.objects:
            return _coerce_object(allowed, value, path, problems)
    elif kind is list:
        if not allowed.kinds or "array" in allowed.kinds:
            return _coerce_array(allowed, value, path, problems)
    elif kind in allowed.plain_types:
        return value
    elif kind is str and allowed.text_is_a_date and _TIMESTAMP.fullmatch(value):
        problems.append((path_text(path), "it should be a date in ISO 8601 form, such as 2030-12-31"))
        return value
    elif allowed.allows(value):
        return value
    for reading in _readings(allowed, value, len(path)):
        if allowed.allows(reading):
            return coerce(allowed, reading, path, problems) if isinstance(reading, dict | list) else reading
    if is_inexact(value) and "integer" in allowed.kinds:
        problems.append((path_text(path), INEXACT))
    elif allowed.kinds and KINDS.get(kind) not in allowed.kinds:  # Otherwise the validator lists the choices.
        wanted = " or ".join(sorted(allowed.kinds))
        problems.append((path_text(path), f"it should be of type {wanted}, not {KINDS.get(kind)}"))
    return value


def _readings(allowed: AllowedValues, value: Any, depth: int) -> Iterator[Any]:
    """The same value in other types."""
    if type(value) is str:
        if value.lower() in _BOOLEANS:
            yield _BOOLEANS[value.lower()]
        elif _NUMBER.fullmatch(value):
            yield (number := jsontext.loads(value))
            whole, point, fraction = value.partition(".")
            if point and not fraction.strip("0") and not is_inexact(number):
                yield int(whole)
        elif value.lstrip().startswith(("[", "{")):
            with suppress(ValueError):
                parsed = jsontext.loads(text := value.encode())
                if not jsontext.too_deep(b"[" * depth + text + b"]" * depth) and not list(_not_finite(parsed, ())):
                    yield parsed
    elif type(value) is float:
        if value.is_integer() and not is_inexact(value):
            yield int(value)
    elif type(value) is int and allowed.takes_text:
        could_be_boolean = value in (0, 1) and "boolean" in allowed.kinds
        if not could_be_boolean:
            with suppress(ValueError):  # Python refuses to print thousands of digits.
                yield str(value)


def _coerce_array(allowed: AllowedValues, value: list[Any], path: Path, problems: Problems) -> list[Any]:
    allowed_items, last = allowed.items, len(allowed.items) - 1
    if not last and allowed_items[0].plain_types.issuperset(map(type, value)):
        return list(value)
    return [coerce(allowed_items[min(at, last)], item, (*path, at), problems) for at, item in enumerate(value)]


def _coerce_object(allowed: AllowedValues, value: dict[str, Any], path: Path, problems: Problems) -> dict[str, Any]:
    if len(allowed.objects) > 1:
        fitting = tuple([at for at, branch in enumerate(allowed.alternatives) if _may_be(branch, value)])
        allowed = allowed.narrowed(fitting) if fitting else allowed
    coerced, properties = {}, allowed.properties
    for key, item in value.items():
        inner = properties.get(key) or allowed.other_properties
        if inner is None:
            known = ", ".join(properties) or "none"
            problems.append((path_text((*path, key)), f"there is no such argument (known: {known})"))
            if not allowed.from_hints:  # A JSON Schema's validator reports it.
                coerced[key] = item
        elif (type(item) in inner.plain_types and item != "") or (type(item) is str and item in inner.text_choices):
            coerced[key] = item
        elif (item is not None and item != "") or key not in properties or not _is_blank(inner, item):
            coerced[key] = coerce(inner, item, (*path, key), problems)
        elif key in allowed.required and inner.allows(None):
            coerced[key] = None
        elif key in allowed.required and item == "":
            coerced[key] = coerce(inner, item, (*path, key), problems)
    return coerced


def _is_blank(allowed: AllowedValues, value: Any) -> bool:
    """Whether a null or an empty string can only mean "not given"."""
    if value is None:
        return not allowed.allows(None)
    if value != "" or allowed.takes_empty_text:
        return False
    return not (allowed.has_default and allowed.allows(None))  # It could mean the default, or null.


def _may_be(branch: AllowedValues, value: dict[str, Any]) -> bool:
    """Whether an object may be this branch of a union, going by its keys and by tags such as `"kind": "card"`."""
    if not value.keys() >= branch.required:
        return False
    for key, item in value.items():
        inner = branch.properties.get(key)
        if inner is None:
            if branch.other_properties is None:
                return False
        elif type(item) not in inner.plain_types and not _may_fit(inner, item):
            return False
    return True


def _may_fit(allowed: AllowedValues, value: Any) -> bool:
    if type(value) is str and value and allowed.kinds == {"string"} and allowed.text_choices:  # A tag, in most unions.
        return value in allowed.text_choices or allowed.allows(value)
    return allowed.allows(value) or _is_blank(allowed, value) or any(map(allowed.allows, _readings(allowed, value, 0)))


def _not_finite(value: Any, path: Path) -> Iterator[str]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _not_finite(item, (*path, step))
    elif isinstance(value, float) and not math.isfinite(value):
        yield path_text(path)
