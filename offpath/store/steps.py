"""A model step as workers claim it and end it."""

from typing import Literal, TypedDict

from offpath.store.calls import CallPlan
from offpath.store.claims import Claim


class FailedCall(TypedDict):
    """An earlier call of the turn that did not succeed."""

    signature: str
    status: str
    step: int


class StepClaim(Claim):
    conversation: str
    step: int
    calls: int  # Requested so far in this turn.
    retried: int
    outages: int  # How many of those retries waited out an outage.
    call_id_prefix: str  # A call's id is this and its number.
    options: str  # TurnOptions.
    context: str  # A ToolContext.
    failures: list[FailedCall]
    history: list[str]
    window: int  # How many older entries are left out of `history`.


class Outage(TypedDict):
    """A failure that may clear with time: the model is rate limited, overloaded or down."""

    code: str
    retry_after: int  # What the provider asked for, or 0.
    retry_time: int  # How long a step may wait in all.
    in_flight: int  # This worker's other open requests.


class StepOutcome(TypedDict, total=False):
    status: Literal["answered", "requested", "retry", "failed"]
    usage: tuple[int, int]
    entry: bytes
    answer: bytes
    cut_off: str  # Why the model stopped short of a whole answer.
    calls: list[CallPlan]
    error: bytes
    delay: int
    reason: str  # The error's code, if it is an outage. The turn's status shows it during the delay.
    outage: Outage
    unsent: bool  # The worker hands the step back without having asked the model.
    input_at_fault: bool
    results_at_fault: bool
    too_long: bool
