"""What the peers share, so that each sends the model and the receiver what Offpath would."""

from datetime import UTC, datetime

from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.turn import TOOLS
from offpath.jsontext import dumps
from offpath.models.base import Declaration
from offpath.settings import load_settings

SETTINGS = load_settings()
_PARAMETERS = {
    "type": "object",
    "properties": {"order_id": {"type": "integer", "description": "The number on the receipt."}},
    "required": ["order_id"],
}
DECLARATIONS = [Declaration(name, function.__doc__ or "", _PARAMETERS) for name, function in TOOLS.items()]


class TurnRequest(BaseModel):
    message: str
    webhook_url: str


class Accepted(BaseModel):
    id: str
    status: str = "looking_it_up"


def add_readiness(api: FastAPI) -> None:
    @api.get("/readyz")
    async def ready() -> None:
        pass


def webhook_body(turn_id: str, answer: str) -> bytes:
    data = {"id": turn_id, "status": "completed", "answer": answer}
    return dumps({"type": "turn.completed", "timestamp": datetime.now(UTC), "data": data})
