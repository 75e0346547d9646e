"""What every piece of claimed work has in common."""

from typing import Literal, NotRequired, TypedDict


class Claim(TypedDict):
    id: str
    ticket: str  # The right to change the record, until the store gives the work to another worker.
    tenant: str
    queue: str
    task: str  # The name of the Celery task that runs it.
    task_id: str
    display_name: str  # The name that Flower shows.
    bytes: int  # The size of its prompt, arguments or message, with any `vars`.
    size: Literal["small", "medium", "large"]  # The size class that `bytes` puts it in.


class Claims(list[Claim]):
    backlog = False  # Whether work was left in the queue.
    held_back = False  # Whether some was skipped because it was too large for now, or its tenant has used its share.


class Room(TypedDict):
    """What a worker can take from one queue."""

    slots: int
    budget: NotRequired[int]  # The bytes that it may hold in each size class but "small".
    bytes: NotRequired[dict[str, int]]  # The free bytes, by size class.
    held: NotRequired[dict[str, dict[str, int]]]  # If tenants get shares: each one's "slots", and bytes by class.
    scarce: NotRequired[bool]  # Queued work may need these slots, so follow-up work must not jump the queue.
