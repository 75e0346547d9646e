"""An MCP server over stdio."""

from mcp.server import MCPServer

server = MCPServer("doubler", log_level="WARNING")


@server.tool(structured_output=False)
async def double_over_mcp(n: int) -> str:
    """Double a number."""
    return str(2 * n)


server.run()
