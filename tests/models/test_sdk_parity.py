"""The adapters go around the SDKs' conversions. What reaches the server must be what the public methods send."""

import json

import openai
import pytest
from google import genai
from google.genai import types
from pydantic.alias_generators import to_snake

from .support import FIND, candidate, completion, events, recorder, results, user

PHOTO = {"mime_type": "image/png", "data": "aW1hZ2U="}
TWO_SPELLINGS = (
    "parametersJsonSchema mimeType inlineData functionCallingConfig functionCall functionResponse thoughtSignature"
)


def comparable(request, *unlike):
    """Google takes either spelling of a field, and the SDK mixes them."""
    path, headers, body = request
    for field in TWO_SPELLINGS.split():
        body = body.replace(to_snake(field).encode(), field.encode())
    kept = {name: value for name, value in headers.items() if not name.startswith(("content-length", *unlike))}
    return path, kept, json.loads(body)


@pytest.mark.parametrize("vertex", ["false", "true"], ids=["gemini-api", "vertex"])
def test_gemini_gets_the_request_that_generate_content_sends(connect, streamed, vertex):
    reply = candidate({"functionCall": {"name": "find", "args": {"id": 1}}, "thoughtSignature": "c2ln"})
    config = types.GenerateContentConfig(
        system_instruction="Be brief.",
        tools=[
            types.Tool(
                function_declarations=[
                    types.FunctionDeclaration(
                        name=FIND.name, description=FIND.description, parameters_json_schema=FIND.parameters
                    )
                ]
            )
        ],
        tool_config={"function_calling_config": {"mode": "NONE"}},
        automatic_function_calling={"disable": True},
    )
    contents = [
        types.UserContent(["Hi", types.Part.from_bytes(data=b"image", mime_type="image/png")]),
        types.ModelContent(types.Part(function_call={"name": "find", "args": {"id": 1}}, thought_signature=b"sig")),
        types.UserContent(types.Part.from_function_response(name="find", response={"output": [1]})),
    ]

    async def public_way(url):
        async with genai.Client(http_options={"base_url": url, "timeout": 120_000}).aio as client:
            if streamed:
                stream = await client.models.generate_content_stream(model="stand-in", contents=contents, config=config)
                return [chunk async for chunk in stream].pop()
            return await client.models.generate_content(model="stand-in", contents=contents, config=config)

    with recorder(events(reply) if streamed else reply) as (url, seen):
        env = {"GOOGLE_GENAI_USE_ENTERPRISE": vertex, "GOOGLE_GENAI_USE_VERTEXAI": vertex}
        adapter = connect("gemini", streamed, env, model_base_url=url)
        entry = adapter.step().entry
        adapter.step(user("Hi", PHOTO), entry, results([1]), system="Be brief.", answer_now=True)
        public_reply = adapter.run(public_way(url))
    ours, public = comparable(seen[1]), comparable(seen[2])
    assert public[2].pop("generationConfig") == {}
    assert ours == public
    assert entry["calls"] == [{"name": call.name, "arguments": call.args} for call in public_reply.function_calls]


def test_openai_gets_the_request_that_completions_create_sends(connect, streamed):
    call = {"id": "call_1", "type": "function", "function": {"name": "find", "arguments": '{"id":1}'}}
    reply = completion("tool_calls", "delta" if streamed else "message", tool_calls=[call])
    function = {"name": FIND.name, "description": FIND.description, "parameters": FIND.parameters}
    with recorder(events(reply) if streamed else reply) as (url, seen):
        env = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "project-1"}
        adapter = connect("openai", streamed, env, model_base_url=None)
        adapter.step(user("Hi"), adapter.step().entry, results([1]), system="Be brief.", answer_now=True)
        with openai.OpenAI() as client:
            client.chat.completions.create(
                model="stand-in",
                messages=[
                    {"role": "system", "content": "Be brief."},
                    {"role": "user", "content": "Hi"},
                    {"role": "assistant", "content": None, "tool_calls": [call]},
                    {"role": "tool", "tool_call_id": "call_1", "content": '{"output":[1]}'},
                ],
                tools=[{"type": "function", "function": function}],
                tool_choice="none",
                **({"stream": True, "stream_options": {"include_usage": True}} if streamed else {}),
            )
    of_the_client = "accept-encoding", "connection", "x-stainless-re"
    assert comparable(seen[1], *of_the_client) == comparable(seen[2], *of_the_client)
    assert seen[1][1]["openai-organization"] == "org-1"
