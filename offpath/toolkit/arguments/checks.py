"""The checks on a valid request before it becomes a call. They return plain data, which can cross processes."""

from typing import Any, NamedTuple

from offpath import jsontext
from offpath.ids import fingerprint
from offpath.toolkit.base import Tool
from offpath.toolkit.context import Context
from offpath.toolkit.definitions.schema_tools import ClientTool
from offpath.toolkit.grounding.grounded import plain_value


class Inspection(NamedTuple):
    signature: str  # The same for equal calls.
    grounded: list[tuple[str, Any]]  # The values that must be found in the conversation, each with its place.
    for_client: bytes | None = None  # For a client's tool: the arguments, coerced.


class Decision(NamedTuple):
    status_text: str | None = None
    to_approve: bytes | None = None  # If it needs approval: the arguments, with their defaults written out.


def inspect_request(tool: Tool | ClientTool, validated: dict[str, Any]) -> Inspection:
    signature = fingerprint([tool.name, validated])
    if isinstance(tool, ClientTool):
        return Inspection(signature, [], jsontext.dumps(validated))
    return Inspection(signature, [(place, plain_value(value)) for place, value in tool.grounded(validated)])


def decide(tool: Tool, arguments: Any, validated: dict[str, Any], ctx: Context) -> Decision:
    return Decision(tool.status_text(validated, ctx), to_approve(tool, arguments, validated, ctx))


def to_approve(tool: Tool, arguments: Any, validated: dict[str, Any], ctx: Context) -> bytes | None:
    return jsontext.dumps(tool.with_defaults(arguments)) if tool.needs_approval(validated, ctx) else None
