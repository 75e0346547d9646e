"""What every piece of claimed work has in common."""

from typing import Literal, NotRequired, TypedDict


class Claim(TypedDict):
    id: str
    ticket: str  # The right to change the record, until the store gives it to another.
    tenant: str
    queue: str
    task: str  # The Celery task that runs it,
    task_id: str
    display_name: str  # and the name that Flower shows.
    bytes: int  # Of prompt, arguments or message, with any `vars`,
    size: Literal["small", "medium", "large"]  # and the class that this puts it in.


class Claims(list[Claim]):
    backlog = False  # Whether work was left in the queue,
    held_back = False  # and whether that was for want of bytes, or because its tenant has its share.


class Room(TypedDict):
    """What a worker can take from one queue."""

    slots: int
    budget: NotRequired[int]  # The bytes that it may hold of each class but "small",
    bytes: NotRequired[dict[str, int]]  # and those that are free.
    held: NotRequired[dict[str, dict[str, int]]]  # Where it is shared out: each tenant's "slots", and bytes by class.
    scarce: NotRequired[bool]  # Queued work may need these slots, so work that follows a finish must not pass it.
