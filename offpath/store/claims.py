"""What every piece of claimed work has in common."""

from typing import TypedDict


class Claim(TypedDict):
    id: str
    ticket: str  # The right to change the record, until the store gives it to another.
    tenant: str
    queue: str
    task: str  # The Celery task that runs it,
    task_id: str
    label: str  # and the name that Flower shows.
