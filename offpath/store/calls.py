"""A call as workers plan it, claim it and end it."""

from typing import Literal, NotRequired, TypedDict

from offpath.store.claims import Claim


class CallPlan(TypedDict, total=False):
    """A checked request, and how the store is to treat it."""

    name: str
    label: str  # For metrics: never a name that a model or a client made up.
    arguments: bytes
    signature: str
    status: Literal["queued", "needs_approval", "needs_result", "rejected"]
    error: bytes
    queue: str
    timeout: int
    idempotent: bool
    status_text: str | None
    wait: int
    approver: str
    client: bool


class CallClaim(Claim):
    name: str
    arguments: str
    attempt: int
    retried: int
    isolate: bool
    screen: bool  # No step has shown these arguments to the before_call hooks.
    context: str
    turn: NotRequired[str]
    conversation: NotRequired[str]
    batch: NotRequired[str]


class CallOutcome(TypedDict, total=False):
    status: Literal["succeeded", "failed", "rejected", "interrupted", "retry", "deferred"]
    result: bytes
    error: bytes
    told: bytes | None  # What the model sees instead of the result or the error.
    delay: int
