"""jsonschema's validators, with the parts replaced that a hostile schema could keep busy for ever."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

from jsonschema import ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema

CPU_SECONDS = 0.25
_deadline: ContextVar[float] = ContextVar("deadline")
Errors = Iterator[ValidationError]


class TooMuchWork(Exception):
    pass


@contextmanager
def work_bound(seconds: float = CPU_SECONDS) -> Iterator[None]:
    # This thread's CPU time, so that a busy machine refuses nothing that an idle one accepts.
    token = _deadline.set(time.thread_time() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def spend() -> None:
    if time.thread_time() > _deadline.get():
        raise TooMuchWork


@lru_cache(maxsize=64)
def matcher(pattern: str, trusted: bool) -> Callable[[str], object]:
    """Searches in linear time. Only the operator's own patterns may fall back on backtracking. Raises ValueError."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
    except SchemaError:
        fault = f"the pattern {pattern[:80]!r} is invalid"
    if not trusted:
        raise ValueError(f"{fault}, too large, or uses look-around or a back-reference, which are not supported")
    try:
        return re.compile(pattern).search
    except re.error:
        raise ValueError(fault) from None


@cache
def bounded(draft: Any, trusted: bool) -> Any:
    """A validator class like `draft`, for use within `work_bound`."""

    def matches(pattern: str, text: str) -> object:
        spend()
        return matcher(pattern, trusted)(text)

    def pattern(validator: Any, wanted: str, instance: Any, schema: Any) -> Errors:
        if isinstance(instance, str) and not matches(wanted, instance):
            yield ValidationError(f"it should match the pattern {wanted}")

    def pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> Errors:
        for key in instance if isinstance(instance, dict) else ():
            for wanted, subschema in patterns.items():
                if matches(wanted, key):
                    yield from validator.descend(instance[key], subschema, path=key)

    def additional_properties(validator: Any, subschema: Any, instance: Any, schema: Any) -> Errors:
        known = schema.get("properties", {})
        for key in instance if isinstance(instance, dict) else ():
            if key in known or any(matches(wanted, key) for wanted in schema.get("patternProperties", ())):
                continue
            if subschema is False:
                spend()
                yield ValidationError(f"there is no such argument (known: {', '.join(known) or 'none'})", path=[key])
            else:
                yield from validator.descend(instance[key], subschema, path=key)

    keywords = draft.VALIDATORS | {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "uniqueItems": _unique_items,
    }
    return validators.extend(draft, {name: _metered(keyword) for name, keyword in keywords.items()})  # type: ignore[no-untyped-call]


def _metered(keyword: Callable[..., Any]) -> Callable[..., Errors]:
    def check(*arguments: Any) -> Errors:
        spend()
        for error in keyword(*arguments) or ():
            spend()
            yield error

    return check


def _unique_items(validator: Any, unique: bool, instance: Any, schema: Any) -> Errors:
    if unique and isinstance(instance, list) and len(set(map(_hashable, instance))) < len(instance):
        yield ValidationError("its items should all differ")


def _hashable(value: Any) -> object:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value  # In JSON, true is not 1.
