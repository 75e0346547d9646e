"""A user's Celery app beside a tool. It notes which process each of its signal handlers ran in."""

import os
from pathlib import Path

from celery import Celery, shared_task, signals

from offpath import tool

app = Celery("shop", broker=os.environ["THEIR_BROKER"])


def note(signal, **_):
    with Path(os.environ["TEST_FOLDER"], f"ledger-signals-{os.getpid()}").open("a") as ledger:
        print(signal.name, file=ledger)


for name in ("import_modules", "worker_init", "worker_ready", "celeryd_init", "heartbeat_sent"):
    getattr(signals, name).connect(note)


@shared_task
def send_invoice():
    pass


@tool
def opening_hours() -> str:
    """Tell when the shop is open."""
    return "Always."
