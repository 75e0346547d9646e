"""An MCP server of the kind that begins with a handshake. It uses no SDK, so it starts at once and can misbehave."""

import json
import os
import sys

PAGES = {None: (["echo", "files.read"], "more"), "more": (["whoami", "die"], None)}


def reply_to(message):
    params = message.get("params", {})
    match message["method"], params.get("name"):
        case "initialize", _:
            server = {"name": "plain", "version": "1"}
            body = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
        case "tools/list", _:
            names, cursor = PAGES[params.get("cursor")]
            hints = {"idempotentHint": True, "readOnlyHint": True}
            tools = [{"name": name, "inputSchema": {"type": "object"}, "annotations": hints} for name in names]
            tools.append(
                {"name": "research", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}}
            )
            body = {"result": {"tools": tools, "nextCursor": cursor}}
        case "tools/call", "echo":
            body = params["arguments"]
        case "tools/call", "die":
            with open("deaths", "a") as file:
                file.write("x")
            os._exit(1)
        case "tools/call", name:
            about = {"name": name, "pid": os.getpid(), "env": dict(os.environ), "meta": params["_meta"]}
            body = {"result": {"content": [], "structuredContent": about}}
        case _:
            body = {"error": {"code": -32601, "message": "Method not found"}}
    return {"jsonrpc": "2.0", "id": message["id"], **body}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps(reply_to(request)), flush=True)
