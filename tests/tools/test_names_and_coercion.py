"""Odd names and loosely typed arguments, for every kind of tool, through a real stack on each provider's protocol."""

import json
import sys

import pytest
from aiohttp import web

from offpath.models.names import wire_names
from offpath.testing import Ask, Say
from tests.guards.steps import endings, request_calls, settle
from tests.harness import Cluster
from tests.responses.support import outputs_for, sdk_client

from .conftest import Site
from .test_http_source import SECRET

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}, "note": {"type": "string"}}, "required": ["id"]}
LOOSE, BIG = {"id": "12", "note": None}, {"id": 1.2345678901234568e18}
PYTHON_TOOL = """
from offpath import tool

@tool(name="größe.prüfen", concurrency=2)
def check(id: int, note: str = ""):
    "Check."
    return id
"""
MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("files", log_level="ERROR")
for name in ("files.read", "files_read", "3d"):
    def named(name):
        def read(id: int, note: str = "") -> str:
            return f"{name} {id!r}"
        return read
    server.tool(name)(named(name))
server.run()
"""


@pytest.fixture(scope="module", params=["gemini", "openai"])
def stack(request, tmp_path_factory):
    async def handler(request):
        call = (await request.json())["data"]
        return web.json_response([call["name"], call["arguments"]])

    site, folder = Site(), tmp_path_factory.mktemp("names")
    site.handler = handler
    endpoint = {"description": "A tool.", "url": site.url, "secret": SECRET, "parameters": SCHEMA}
    endpoints = dict.fromkeys(["orders.find", "GET /orders", "find"], endpoint)
    servers = {"files": {"command": sys.executable, "args": ["-c", MCP_SERVER]}}
    (file := folder / "sources.json").write_text(json.dumps({"httpTools": endpoints, "mcpServers": servers}))
    (module := folder / "sizes.py").write_text(PYTHON_TOOL)
    try:
        with Cluster(tmp_path_factory.mktemp("cluster"), provider=request.param, tools=[file, module], mcp=file) as it:
            yield it
            it.check()
    finally:
        site.stop()


def test_each_server_tool_is_reached_by_its_alias_and_gets_coerced_arguments(stack):
    dotted = wire_names(["files.read", "files_read"])["files.read"]
    outputs = {
        "orders_find": ["orders.find", {"id": 12}],
        "GET__orders": ["GET /orders", {"id": 12}],
        "default_api.find": ["find", {"id": 12}],
        "gr__e_pr_fen": 12,
        dotted: {"result": "files.read 12"},
        "files_read": {"result": "files_read 12"},
        "_3d": {"result": "3d 12"},
    }
    turn, script = request_calls(stack, *[(name, sent) for sent in (LOOSE, BIG) for name in outputs])

    turn = stack.api.ended(turn)

    assert endings(turn) == ["succeeded"] * 7 + ["invalid_arguments"] * 7
    assert [result["output"] for result in script.requests[1].results[:7]] == list(outputs.values())
    assert [call["name"] for call in turn["calls"][:4]] == ["orders.find", "GET__orders", "find", "größe.prüfen"]
    assert {name.removeprefix("default_api.") for name in outputs} <= set(script.requests[0].tools)


def test_a_namespace_does_not_lead_from_a_withheld_tool_to_another(stack):
    turn, _ = request_calls(stack, ("orders.find", LOOSE), ("default_api.orders.find", LOOSE), tools=["find"])

    assert endings(stack.api.ended(turn)) == ["unknown_tool"] * 2


def test_a_client_gets_its_own_names_and_coerced_arguments_when_names_collide(stack):
    names = ["rides.book", "rides_book", "rides book", '天气 "now"', "orders/find"]
    message, script = stack.script(lambda step: Ask(*[(name, LOOSE) for name in step.tools[1:]]), Say("Done."))
    declared = [{"name": name, "parameters": SCHEMA} for name in names]

    turn = stack.api.send_turn(message, tools=["orders.find"], client_tools=declared)
    calls = stack.api.calls_reach(turn, *["needs_result"] * 5)["calls"]
    for call in calls:
        settle(stack.api, call, "result", result=call["name"]).raise_for_status()

    assert [(call["name"], call["arguments"]) for call in calls] == [(name, {"id": 12}) for name in names]
    assert stack.api.ended(turn)["answer"] == "Done."
    assert script.requests[1].results == [{"output": name} for name in names]


def test_the_responses_api_keeps_a_name_in_its_output_and_in_a_history_that_is_sent_back(stack):
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in ("rides.book", "rides_book")]
    fields = {"tools": tools, "extra_body": {"server_tools": []}}
    message, script = stack.script(lambda step: Ask((step.tools[0], LOOSE), (step.tools[0], BIG)), Say("Booked."))

    with sdk_client(stack.url) as client:
        first = client.responses.create(input=message, **fields)
        items = [{"role": "user", "content": message}, *first.output, *outputs_for(first)]
        second = client.responses.create(input=items, **fields)

    assert [(call.name, call.arguments) for call in first.output] == [("rides.book", '{"id":12}')]
    assert second.output_text == "Booked."
    last = script.requests[-1]
    assert f'"name": "{last.tools[0]}"' in json.dumps(last.body.get("contents") or last.body["messages"])
