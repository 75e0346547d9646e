"""Refusing query parameters that a route would ignore. An ignored filter shows more than its caller asked for."""

from collections.abc import Callable
from typing import Any, get_args, get_origin

from fastapi import Request
from fastapi.routing import APIRoute
from pydantic import BaseModel

from ..problems import invalid

_repeatable_by_endpoint: dict[Callable[..., Any], dict[str, bool]] = {}


async def refuse_ignored_parameters(request: Request) -> None:
    route: APIRoute = request.scope["route"]
    if not request.scope["query_string"] or not route.include_in_schema:  # Console URLs may carry extras.
        return
    if route.endpoint not in _repeatable_by_endpoint:
        _repeatable_by_endpoint[route.endpoint] = _declared(route)
    declared, seen, faults = _repeatable_by_endpoint[route.endpoint], set(), {}
    caller = request.scope.get("offpath.caller")
    for name, _ in request.query_params.multi_items():
        if name not in declared and not (name == "token" and caller and caller.token):
            faults[name] = f"no such query parameter; this route takes {', '.join(declared) or 'none'}"
        elif name in seen and not declared.get(name):
            faults[name] = "give it only once"
        seen.add(name)
    if faults:
        raise invalid(faults.items())


def _declared(route: APIRoute) -> dict[str, bool]:
    """Each parameter's name, and whether it may be repeated."""
    annotations: dict[str, Any] = {}
    for parameter in route.dependant.query_params:
        annotation = parameter.field_info.annotation
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            annotations |= {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        else:
            annotations[parameter.alias] = annotation
    return {name: _is_list(kind) for name, kind in annotations.items()}


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))
