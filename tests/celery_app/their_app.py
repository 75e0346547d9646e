"""A user's Celery app, which knows nothing of Offpath."""

import datetime
import enum
import os
import time
from decimal import Decimal
from pathlib import Path

from celery import Celery, exceptions, shared_task
from pydantic import BaseModel, Field, SecretStr

FOLDER = Path(os.environ["TEST_FOLDER"])

app = Celery("theirs", broker=os.environ["THEIR_BROKER"], backend=os.environ["THEIR_BACKEND"])
app.conf.task_routes = {"their_app.quote": {"queue": "pricing"}}
app.conf.task_inherit_parent_priority = True  # So `delay()` reads the request of the call that it is in.


def note(name, text):
    with (FOLDER / f"ledger-{name}").open("a") as ledger:
        ledger.write(f"{text}\n")


@shared_task
def record(name: str) -> None:
    note(name, "recorded")


@shared_task(bind=True)
def quote(self, day: datetime.date, euros: Decimal, label: str = "") -> dict:
    """Price a delivery.

    Args:
        day: When it is wanted.
    """
    request = self.request
    route = request.delivery_info["routing_key"]
    return {
        "id": request.id,
        "route": route,
        "year": day.year,
        "total": str(euros * 2),
        "vars": request.offpath["vars"],
    }


@app.task
def wait(gate: str) -> str:
    """Wait until a gate opens."""
    note(gate, "start")
    while not (FOLDER / f"gate-{gate}").exists():
        time.sleep(0.01)
    return gate


@app.task(bind=True, autoretry_for=[ConnectionError], max_retries=2, default_retry_delay=1)
def flaky(self, name: str, failures: int) -> int:
    """Fail a few times."""
    note(name, self.request.id)
    if self.request.retries < failures:
        raise ConnectionError("s3cret")
    return self.request.retries


@app.task
def die() -> None:
    """Take the pool's process down."""
    os._exit(1)


class Speed(enum.Enum):
    SLOW = 1


class Card(BaseModel):
    holder: str = Field(alias="cardHolder")
    pin: SecretStr
    limit: int | None = None


@app.task(pydantic=True)
def update_card(card: Card, speed: Speed = Speed.SLOW) -> list:
    """Change what is given, and leave the rest."""
    return [card.holder, card.pin.get_secret_value(), sorted(card.model_fields_set), speed.name]


@app.task(bind=True)
def fail_by_hand(self) -> None:
    """Store a failure that Celery cannot read back."""
    self.update_state(state="FAILURE", meta={"reason": "s3cret"})
    raise exceptions.Ignore


@app.task(expires=0.000001)
def perishable() -> None:
    """Go stale before any worker can start it."""
