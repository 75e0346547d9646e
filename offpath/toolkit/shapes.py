"""Holds arguments to the JSON types that were declared, before Pydantic sees them.

Left alone, Pydantic reads true as 1 and 0 as a date in 1970, and drops a nested model's unknown keys. Its strict
mode goes too far the other way: it refuses 4821.0 and "4821", which models send and which lose nothing.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from offpath import jsontext
from offpath.toolkit.signals import invalid_arguments
from offpath.toolkit.text import path_text

_KINDS = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")
_TIMESTAMP = re.compile(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?")  # Pydantic would read "2027" as seconds since 1970.
_LARGEST_EXACT_FLOAT = 2**53


def require_object(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str):
        raise invalid_arguments([("", "they must be one valid JSON object, not text")])
    if not isinstance(arguments, dict):
        raise invalid_arguments([("", f"they must be a JSON object, not {_KINDS.get(type(arguments), 'this')}")])
    with suppress(ValueError):
        if not jsontext.too_deep(jsontext.dumps(arguments)):
            return arguments
    raise invalid_arguments([("", f"they nest deeper than {jsontext.MAX_DEPTH} levels, or hold broken text")])


class Shape:
    """What any of some schemas allows at one place. Unions are merged, so each value is visited once."""

    def __init__(self, schemas: list[Any], root: dict[str, Any]) -> None:
        self._root = root
        seen: set[int] = set()
        self.branches = [branch for schema in schemas for branch in self._flatten(schema, seen)]
        kinds = [kinds_of(branch) for branch in self.branches]
        self.kinds = set().union(*kinds) if all(kinds) else set()  # Empty if anything goes.
        formats = {branch.get("format") for branch in self.branches if "string" in kinds_of(branch)}
        self._text_is_a_date = bool(formats) and formats <= {"date", "date-time"}

    def tidy(self, value: Any, path: tuple[str | int, ...], problems: list[tuple[str, str]]) -> Any:
        """A copy with exact conversions made and nulls that stand for "not given" left out."""
        kind = _KINDS.get(type(value))
        if kind == "number" and not math.isfinite(value):
            problems.append((path_text(path), "it should be a finite number"))
        elif kind == "string" and self._text_is_a_date and _TIMESTAMP.fullmatch(value):
            problems.append((path_text(path), "it should be a date in ISO 8601 form, such as 2030-12-31"))
        if not self.kinds:
            return value
        if kind not in self.kinds:
            return self._convert(value, path, problems)
        if kind == "object":
            return self._tidy_object(value, path, problems)
        if kind == "array":
            shapes = self._items
            return [shapes[min(at, len(shapes) - 1)].tidy(item, (*path, at), problems) for at, item in enumerate(value)]
        return value

    def _convert(self, value: Any, path: tuple[str | int, ...], problems: list[tuple[str, str]]) -> Any:
        if "boolean" in self.kinds and value in ("true", "false"):
            return value == "true"
        number = jsontext.loads(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value
        if type(number) in (int, float) and "number" in self.kinds:
            return number
        exact = type(number) is float and number.is_integer() and abs(number) < _LARGEST_EXACT_FLOAT
        if (exact or type(number) is int) and "integer" in self.kinds:
            return int(number)
        wanted = " or ".join(sorted(self.kinds))
        problems.append((path_text(path), f"it should be of type {wanted}, not {_KINDS.get(type(value))}"))
        return value

    def _tidy_object(self, value: dict[str, Any], path: tuple[str | int, ...], problems: list[tuple[str, str]]) -> Any:
        tidied = {}
        for key, item in value.items():
            shape = self._properties.get(key, self._other_properties)
            if shape is None:
                known = ", ".join(self._properties) or "none"
                problems.append((path_text((*path, key)), f"there is no such argument (known: {known})"))
            elif item is not None or not shape.kinds or "null" in shape.kinds or key not in self._properties:
                tidied[key] = shape.tidy(item, (*path, key), problems)
        return tidied

    @cached_property
    def _objects(self) -> list[dict[str, Any]]:
        return [branch for branch in self.branches if "object" in kinds_of(branch)]

    @cached_property
    def _properties(self) -> dict[str, "Shape"]:
        declared = [branch.get("properties", {}) for branch in self._objects]
        return {
            key: Shape([each[key] for each in declared if key in each] + self._undeclared(key), self._root)
            for properties in declared
            for key in properties
        }

    @cached_property
    def _other_properties(self) -> "Shape | None":
        schemas = self._undeclared(None)
        return Shape(schemas, self._root) if schemas else None

    def _undeclared(self, key: str | None) -> list[Any]:
        """What the branches that do not list this key allow under it."""
        schemas = (
            branch.get("additionalProperties", "properties" not in branch)
            for branch in self._objects
            if key not in branch.get("properties", ())
        )
        return [schema for schema in schemas if schema is not False]

    @cached_property
    def _items(self) -> list["Shape"]:
        """One shape for each place in a tuple, then one for all the rest."""
        arrays = [
            [*branch.get("prefixItems", ()), branch.get("items", True)]
            for branch in self.branches
            if "array" in kinds_of(branch)
        ]
        places = range(max(map(len, arrays)))
        return [Shape([array[min(at, len(array) - 1)] for array in arrays], self._root) for at in places]

    def _flatten(self, schema: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
        if not isinstance(schema, dict):
            yield {}
        elif id(schema) not in seen:
            seen.add(id(schema))
            if "$ref" in schema:
                yield from self._flatten(_target(schema["$ref"], self._root), seen)
            elif len(schema.get("allOf", ())) == 1:  # How older drafts put a description beside a $ref.
                yield from self._flatten(schema["allOf"][0], seen)
            elif choices := schema.get("anyOf") or schema.get("oneOf"):
                for choice in choices:
                    yield from self._flatten(choice, seen)
            else:
                yield schema


def _target(reference: str, root: Any) -> Any:
    """What a pointer such as #/$defs/Order leads to, or None for any other kind of reference."""
    start, *steps = reference.split("/")
    found = root if start == "#" else None
    for step in steps:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def kinds_of(schema: dict[str, Any]) -> set[str]:
    kinds = schema.get("type") or [_KINDS[type(choice)] for choice in schema.get("enum", ())]
    return {kinds} if isinstance(kinds, str) else set(kinds)
