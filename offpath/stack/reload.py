"""Notices edits to the tools."""

from collections.abc import AsyncIterator
from pathlib import Path

from watchfiles import Change, PythonFilter, awatch

from offpath.settings import Settings


async def edits(settings: Settings) -> AsyncIterator[str]:
    """Yield a changed file's name whenever a tools file, an MCP file or Python code beside them changes."""
    named = {Path(spec).expanduser().resolve() for spec in [*settings.tools, *settings.mcp]}
    is_code = PythonFilter()

    def matters(change: Change, path: str) -> bool:
        return Path(path) in named or is_code(change, path)

    # Folders, not files: editors save by replacing the file. A dotted module is found from the working directory.
    folders = {path if path.is_dir() else path.parent if path.is_file() else Path.cwd() for path in named}
    async for changes in awatch(*folders or [Path.cwd()], watch_filter=matters, ignore_permission_denied=True):
        yield min(Path(path).name for _, path in changes)
