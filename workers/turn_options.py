"""What a turn offers the model: its system prompt and its tools."""

from functools import lru_cache
from typing import NamedTuple

from offpath.formats.blobs import read_options
from offpath.models.base import Declaration
from offpath.toolkit import ClientTool, Tool, client_tool

from .job import Worker


class ResolvedOptions(NamedTuple):
    system: str | None
    tools: dict[str, Tool | ClientTool]
    declarations: tuple[Declaration, ...]
    stream: bool


@lru_cache(maxsize=64)
def resolve_options(worker: Worker, options_json: str) -> ResolvedOptions:
    options = read_options(options_json)
    chosen = set(options["tools"]) if "tools" in options else worker.toolbox.tools
    tools: dict[str, Tool | ClientTool] = {
        name: tool for name, tool in worker.toolbox.tools.items() if tool.options.chat and name in chosen
    }
    for declared in options.get("client_tools", ()):
        tools[declared["name"]] = client_tool(declared["name"], declared.get("description"), declared.get("parameters"))
    declarations = tuple(tool.declaration for tool in tools.values())
    return ResolvedOptions(
        options.get("system", worker.settings.system), tools, declarations, options.get("stream", False)
    )
