"""An instant model that speaks Gemini's wire format, and enough of OpenAI's. Unlike the stand-in, it checks nothing."""

from collections.abc import Callable
from typing import Any

from offpath.jsontext import dumps, loads

from .wire import Request, Response

Part = dict[str, Any]
Respond = Callable[[list[dict[str, Any]]], list[Part]]
"""Takes a request's `contents`, and gives the parts of the reply. A stream sends one part a chunk."""

_SIGNATURE = "c2ln" * 256  # About the size of a real one, which every contestant must store and send back.
_USAGE = {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}


def call_parts(calls: list[tuple[str, dict[str, Any]]]) -> list[Part]:
    """The parts that request these (name, arguments) in parallel."""
    parts: list[Part] = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in calls]
    parts[0]["thoughtSignature"] = _SIGNATURE
    return parts


def results_in(contents: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each {"output": …} or {"error": …} that the request ends with; none if it ends with the user's message."""
    return [part["functionResponse"]["response"] for part in contents[-1]["parts"] if "functionResponse" in part]


def answer(respond: Respond, request: Request) -> Response:
    if request.path.endswith(b"/chat/completions"):
        return _answer_as_openai(respond, loads(request.body)["messages"])
    parts = respond(loads(request.body)["contents"])
    if b":streamGenerateContent" not in request.path:
        return Response(200, _reply(parts, last=True))
    chunks = (b"data: %b\r\n\r\n" % _reply([part], last=n == len(parts)) for n, part in enumerate(parts, 1))
    return Response(200, b"".join(chunks), b"text/event-stream")


def _reply(parts: list[Part], last: bool) -> bytes:
    candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": "STOP"} if last else {})
    return dumps({"candidates": [candidate], "usageMetadata": _USAGE})


def _answer_as_openai(respond: Respond, messages: list[dict[str, Any]]) -> Response:
    """For the first turn of a conversation only, and not streamed."""
    contents = [{"parts": [{"text": messages[0]["content"]}]}]
    if results := [{"functionResponse": {"response": {"output": message["content"]}}} for message in messages[2:]]:
        contents += [{"parts": []}, {"parts": results}]
    parts = respond(contents)
    requested = (part["functionCall"] for part in parts if "functionCall" in part)
    functions = [{"name": call["name"], "arguments": dumps(call["args"]).decode()} for call in requested]
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n, function in enumerate(functions)]
    message = {"role": "assistant", "content": parts[0].get("text"), "tool_calls": calls}
    return Response(200, dumps({"choices": [{"message": message, "finish_reason": "tool_calls" if calls else "stop"}]}))
