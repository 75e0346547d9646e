"""Tools declared by a JSON Schema and not by a Python function: a client's, an MCP server's, an HTTP endpoint's."""

from functools import lru_cache
from typing import Any

from offpath import jsontext
from offpath.models.base import Declaration
from offpath.toolkit.base import Tool
from offpath.toolkit.names import check_client_name
from offpath.toolkit.options import Options

MAX_SCHEMA_BYTES = 64 * 1024
QUICK_SCHEMA_BYTES = 8 * 1024  # More can take seconds to check, so callers do that off the event loop.
MAX_DESCRIPTION_CHARS = 16_000
_SMALL_BYTES = 4096


class ClientTool:
    """A tool that the client runs itself."""

    def __init__(self, name: str, description: str, schema: bytes) -> None:
        # Imported here, since jsonschema is slow to import and many stacks never need it.
        from offpath.toolkit.arguments.schemas import Schema

        check_client_name(name)
        self.name = name
        self._schema = Schema(schema, trusted=False)
        self.declaration = Declaration(name, description, self._schema.declared)

    def validate(self, arguments: Any) -> dict[str, Any]:
        """Raises Rejected."""
        return self._schema.validate(arguments)


class SchemaTool(Tool):
    """A tool that the operator declared with a schema. A subclass says how to reach it."""

    def __init__(self, name: str, description: str, parameters: Any, options: Options, origin: str) -> None:
        from offpath.toolkit.arguments.schemas import Schema

        self._schema = Schema(jsontext.dumps(parameters), trusted=True)
        super().__init__(Declaration(name, description, self._schema.declared), options, origin)

    def validate(self, arguments: Any) -> dict[str, Any]:
        return self._schema.validate(arguments)

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The remote tool applies its own defaults, so this only shows the arguments as they will be sent."""
        return self.validate(arguments)


# A frontend sends the same tools with every turn. Each cache holds at most about 4 MB of their text.
_small_tools = lru_cache(maxsize=1024)(ClientTool)
_large_tools = lru_cache(maxsize=48)(ClientTool)


def client_tool(name: str, description: str | None, parameters: Any) -> ClientTool:
    """Raises a ValueError that names the fault."""
    description = description or ""
    if len(description) > MAX_DESCRIPTION_CHARS:
        raise ValueError(f"the description is over {MAX_DESCRIPTION_CHARS:,} characters")
    schema = jsontext.dumps({} if parameters is None else parameters)
    if len(schema) > MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema is over {MAX_SCHEMA_BYTES // 1024} KB")
    cache = _small_tools if len(schema) + len(description) <= _SMALL_BYTES else _large_tools
    return cache(name, description, schema)
