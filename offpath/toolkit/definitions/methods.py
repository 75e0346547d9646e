"""Finds the marked methods of the classes and instances that a module holds, and binds them."""

import functools
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any, NamedTuple

from offpath.errors import SetupError
from offpath.toolkit.decorators import Mark, MarkedCallable, MarkedTask, mark_of, place_of
from offpath.toolkit.definitions.callables import layers_of
from offpath.toolkit.results.outcome import log


class Method(NamedTuple):
    owner: Any  # An instance, or a class.
    name: str
    member: Any  # As its class holds it.
    mark: Mark


def marked_methods(values: Iterable[Any]) -> Iterator[Method]:
    """Uses `type`, not isinstance, since a module may hold lazy proxies that act on any attribute access."""
    for value in values:
        if type(value) is MethodType:
            if mark := mark_of(value.__func__):
                yield Method(value.__self__, value.__name__, value.__func__, mark)
            continue
        for name, (member, mark) in _marked_members(value if _is_class(value) else type(value)).items():
            yield Method(value, name, member, mark)


def bind_methods(
    methods: list[Method], loaded: Iterable[Callable[..., Any]], modules: set[str]
) -> Iterator[tuple[Callable[..., Any], Mark]]:
    """Leaves out a method that one of `loaded` already offers. `modules` names the files that were asked for."""
    offered = {id(layer) for each in loaded if not isinstance(each, MarkedTask) for layer in layers_of(each)}
    owners: dict[int, dict[int, Any]] = {}  # For each member, by id.
    for owner, name, member, mark in sorted(methods, key=lambda method: _is_class(method.owner)):
        is_holder = isinstance(member, staticmethod | classmethod | MarkedCallable)
        if id(member.__wrapped__ if is_holder else member) in offered:
            continue
        bound_to = owners.setdefault(id(member), {})
        per_instance = _needs_instance(member)
        if id(owner) in bound_to or (bound_to and (_is_class(owner) or not per_instance)):
            continue
        where = f"@{mark.role} {name} ({place_of(member)})"
        if per_instance and _is_class(owner):
            if any(owner in type(method.owner).__mro__ for method in methods):
                continue  # The instance is of a subclass, which marks its own version.
            advice = f"it is a method, so the file must hold an instance, as in `instance = {owner.__name__}()`"
            if owner.__module__ in modules:
                raise SetupError(f"{where}: {advice}")
            log.warning("%s is left out: %s", where, advice)
        elif bound_to and mark.role == "tool":
            advice = f'give each its own name, as in `first_{name} = tool(first.{name}, name="first_{name}")`'
            if mark.options:  # Following the advice must not drop `approval` unnoticed.
                advice += f", and repeat its options there ({', '.join(mark.options)})"
            raise SetupError(f"{where}: its class has several instances; {advice}")
        else:
            yield getattr(owner, name), mark
        bound_to[id(owner)] = owner


def _is_class(value: object) -> bool:
    return issubclass(type(value), type)


def _marked_members(kind: type) -> dict[str, tuple[Any, Mark]]:
    """An override keeps the mark of the method that it replaces, unless it has its own."""
    found = {}
    for base in reversed(kind.__mro__):
        for name, member in vars(base).items() if base.__module__ != "builtins" else ():
            inner = member.__func__ if type(member) in (staticmethod, classmethod) else None
            if mark := mark_of(member) or (inner and mark_of(inner)):
                found[name] = member, mark
    return found


def _needs_instance(member: Any) -> bool:
    if isinstance(member, MarkedCallable):
        return _needs_instance(member.__wrapped__)
    if isinstance(member, functools.partialmethod):
        return not isinstance(member.func, staticmethod | classmethod)
    already_bound = isinstance(member, staticmethod | classmethod | functools.partial | MethodType)
    return not already_bound and hasattr(type(member), "__get__")
