"""How a turn is split into responses for OpenAI's Responses API.

A response ends when the model asks the client to run a tool, and the client's outputs begin the next. So a response
is identified by its turn, and by the step whose calls it answers, which is 0 for the first.
"""

import re
from collections.abc import Mapping
from typing import Any

Turn = Mapping[str, Any]

_RESPONSE_ID = re.compile(r"resp_([0-9a-f]{29})_(0|[1-9][0-9]{0,5})")


def response_id(turn_id: str, step: int) -> str:
    return f"resp{turn_id.removeprefix('turn')}_{step}"


def locate(response_id: str) -> tuple[str, int] | None:
    """The turn's id and the step."""
    found = _RESPONSE_ID.fullmatch(response_id)
    return found and (f"turn_{found[1]}", int(found[2]))


def client_calls(turn: Turn) -> dict[int, list[dict[str, Any]]]:
    """The turn's calls of client tools, grouped by step, in order."""
    steps: dict[int, list[dict[str, Any]]] = {}
    for call in turn["calls"]:
        if call["client"]:
            steps.setdefault(call["step"], []).append(call)
    return steps


def last_status(turn: Turn) -> str:
    """The status of a turn's last response."""
    if turn["ended_at"] is None:
        return "in_progress"
    return "incomplete" if turn["status"] == "failed" and turn["answer"] else str(turn["status"])
