"""Finds the values whose type hints are marked Grounded, however deep they lie."""

import dataclasses
import typing
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo

from offpath.toolkit.grounding.grounded import Grounded

Found = Iterator[tuple[str, Any]]
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def mentions_grounded(hint: Any, seen: frozenset[int] = frozenset()) -> bool:
    if id(hint) in seen:
        return False
    inner = [*get_args(hint), *_aliased(hint)]
    for field in _fields(hint).values():
        inner += [field.annotation, *field.metadata]
    return _is_mark(hint) or any(mentions_grounded(part, seen | {id(hint)}) for part in inner)


def marked_values(
    fields: Iterable[tuple[str, FieldInfo]], values: Mapping[str, Any], prefix: str = "", marked: bool = False
) -> Found:
    """A value equal to its default is left out: the tool's author supplied it, not the model."""
    for name, field in fields:
        if name in values and (field.is_required() or values[name] != _default(field, values)):
            here = marked or any(map(_is_mark, field.metadata))
            yield from _walk(field.annotation, values[name], prefix + name, here)


def _walk(hint: Any, value: Any, place: str, marked: bool) -> Found:
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Annotated:
        yield from _walk(inner[0], value, place, marked or any(map(_is_mark, inner[1:])))
    elif wrapped := _aliased(hint) or (origin in (typing.Required, typing.NotRequired) and list(inner)):
        yield from _walk(wrapped[0], value, place, marked)
    elif origin in (Union, UnionType):
        branches = [branch for branch in inner if _may_hold(branch, value)] or inner
        yield from _walk(next(filter(mentions_grounded, branches), branches[0]), value, place, marked)
    elif isinstance(value, RootModel):
        field = type(value).model_fields["root"]
        yield from _walk(field.annotation, value.root, place, marked or any(map(_is_mark, field.metadata)))
    elif fields := _fields(type(value)):
        attributes = {name: getattr(value, name) for name in fields if hasattr(value, name)}
        yield from marked_values(fields.items(), attributes, place + ".", marked)
    elif isinstance(value, Mapping) and (fields := _fields(hint)):
        yield from marked_values(fields.items(), value, place + ".", marked)
    elif isinstance(value, Mapping):
        key_hint, item_hint = inner if len(inner) == 2 else (Any, Any)
        for key, item in value.items():
            yield from _walk(key_hint, key, place, False)
            yield from _walk(item_hint, item, f"{place}.{key}", marked)
    elif isinstance(value, _COLLECTIONS):
        hints = [part for part in inner if part is not ...] or [Any]
        for at, item in enumerate(value):
            yield from _walk(hints[min(at, len(hints) - 1)], item, f"{place}[{at}]", marked)
    elif marked and value is not None and not isinstance(value, bool):
        yield place, value


def _is_mark(item: object) -> bool:
    return item is Grounded or isinstance(item, Grounded)


def _aliased(hint: Any) -> list[Any]:
    """What a `type` statement or a NewType stands for."""
    return [getattr(hint, name) for name in ("__value__", "__supertype__") if hasattr(hint, name)]


def _may_hold(hint: Any, value: Any) -> bool:
    origin = get_origin(hint) or hint
    if origin is Annotated:
        return _may_hold(get_args(hint)[0], value)
    if origin is Literal:
        return value in get_args(hint)
    if origin in (Union, UnionType, Any) or not isinstance(origin, type):
        return True
    return isinstance(value, dict if issubclass(origin, dict) else origin)


def _default(field: FieldInfo, values: Mapping[str, Any]) -> Any:
    return field.get_default(call_default_factory=True, validated_data=dict(values))


def _fields(hint: Any) -> dict[str, FieldInfo]:
    return _class_fields(hint) if isinstance(hint, type) else {}


@cache
def _class_fields(kind: Any) -> dict[str, FieldInfo]:
    """The fields of a model, a dataclass, a TypedDict or a NamedTuple."""
    if issubclass(kind, BaseModel):
        return dict(kind.model_fields)
    if not (dataclasses.is_dataclass(kind) or hasattr(kind, "__total__") or hasattr(kind, "_fields")):
        return {}
    defaults = getattr(kind, "_field_defaults", {}) | {
        name: field.default
        for name, field in getattr(kind, "__dataclass_fields__", {}).items()
        if field.default is not dataclasses.MISSING
    }
    hints = typing.get_type_hints(kind, include_extras=True)
    return {name: FieldInfo(annotation=hint, default=defaults.get(name, ...)) for name, hint in hints.items()}
