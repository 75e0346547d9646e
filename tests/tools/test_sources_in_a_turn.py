"""MCP and HTTP tools, through the API and a real worker."""

import json
import sys

import httpx2
from aiohttp import web

from offpath.testing import Ask, Say

from . import sdk_mcp_server
from .test_http_source import SECRET


def test_outside_tools_are_cancelled_retried_deferred_and_interrupted_like_any_other(start_cluster, site, tmp_path):
    received = {name: [] for name in ("busy", "later", "drop")}

    async def handler(request):
        call = (await request.json())["data"]
        received[call["name"]].append(call)
        if call["name"] == "drop":
            request.transport.abort()
        if call["name"] == "busy" and call["attempt"] == 1:
            return web.Response(status=429, headers={"Retry-After": "0"})
        return web.Response(status=202) if call["name"] == "later" else web.json_response(call["vars"])

    site.handler = handler
    endpoint = {"description": "A tool.", "url": site.url, "secret": SECRET, "retries": 2}
    server = {"command": sys.executable, "args": [sdk_mcp_server.__file__]}
    file = tmp_path / "tools.json"
    file.write_text(json.dumps({"httpTools": dict.fromkeys(received, endpoint), "mcpServers": {"sdk": server}}))
    cluster = start_cluster(tools=[file], mcp=file)
    api = cluster.api

    turn = api.send_turn(cluster.script(Ask(("wait", {})))[0])
    api.turn_when(turn, lambda turn: [call.get("progress") for call in turn["calls"]] == ["1 of 4"])
    api.post(f"/v1/turns/{turn['id']}/cancel")

    message, script = cluster.script(Ask(*((name, {}) for name in ("await_cancellation", *received))), Say("Done."))
    turn = api.send_turn(message, vars={"user": 7})
    api.calls_reach(turn, "succeeded", "succeeded", "needs_result", "interrupted")
    httpx2.post(received["later"][0]["callback_url"], json={"result": "late"}, trust_env=False).raise_for_status()

    turn = api.ended(turn)
    *results, dropped = script.requests[1].results
    assert results == [{"output": {"result": 1}}, {"output": {"user": 7}}, {"output": "late"}]
    assert "unknown" in dropped["error"]["message"]
    assert [call["call_id"] for call in received["busy"]] == [turn["calls"][1]["id"]] * 2
    assert len(received["drop"]) == 1
