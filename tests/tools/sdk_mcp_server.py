"""An MCP server built with the official SDK."""

import asyncio

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk", log_level="ERROR")
cancelled = []


@server.tool()
async def wait(ctx: Context) -> None:
    """Report progress, and wait to be cancelled."""
    try:
        await ctx.report_progress(1, 4)
        await asyncio.Event().wait()
    finally:
        cancelled.append(True)


@server.tool()
async def await_cancellation() -> int:
    """Wait until a call has been cancelled, and count them."""
    while not cancelled:
        await asyncio.sleep(0.005)
    return len(cancelled)


@server.tool()
def repeat(times: int) -> str:
    """Return a long text."""
    return "x" * times


if __name__ == "__main__":
    server.run()
