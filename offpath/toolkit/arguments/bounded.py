"""jsonschema's validators, changed so that a hostile schema cannot keep them busy for ever."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

from jsonschema import ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema

from offpath.toolkit.arguments.coercion import is_inexact

CPU_SECONDS = 0.25
_deadline: ContextVar[tuple[float, float]] = ContextVar("deadline")  # By the wall clock, and in CPU time.
# JSON Schema counts 5.0 as an integer, but many programs do not, so such a value is worth coercing.
met_whole_float = ContextVar("met_whole_float", default=False)
Errors = Iterator[ValidationError]


class TooMuchWork(Exception):
    pass


@contextmanager
def work_bound(seconds: float = CPU_SECONDS) -> Iterator[None]:
    # This thread's CPU time, so that a busy machine refuses nothing that an idle one accepts.
    token = _deadline.set((time.monotonic() + seconds, time.thread_time() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def spend() -> None:
    wall, cpu = _deadline.get()
    # Reading CPU time takes a system call, and it cannot run out before the wall clock does.
    if time.monotonic() > wall and time.thread_time() > cpu:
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

    def type_(validator: Any, wanted: Any, instance: Any, schema: Any) -> Any:
        if instance is None and schema.get("nullable") is True:  # As OpenAPI and Gemini write it.
            return None
        return draft.VALIDATORS["type"](validator, wanted, instance, schema)

    def is_integer(checker: Any, instance: Any) -> bool:
        if type(instance) is float and instance.is_integer():
            met_whole_float.set(True)
            return not is_inexact(instance)
        return type(instance) is int

    keywords = draft.VALIDATORS | {
        "type": type_,
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "uniqueItems": _unique_items,
    }
    metered = {name: _metered(keyword) for name, keyword in keywords.items()}
    return validators.extend(draft, metered, type_checker=draft.TYPE_CHECKER.redefine("integer", is_integer))  # type: ignore[no-untyped-call]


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
