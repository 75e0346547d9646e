"""A model step as workers claim it and end it."""

from typing import Literal, TypedDict

from offpath.store.calls import CallPlan
from offpath.store.claims import Claim


class StepClaim(Claim):
    conversation: str
    step: int
    calls: int  # Requested so far in this turn.
    retried: int
    options: str
    context: str
    failures: str  # "signature:status:step" for each call that did not succeed, separated by spaces.
    history: list[str]
    window: int  # How many older entries are left out of `history`.


class StepOutcome(TypedDict, total=False):
    status: Literal["answered", "requested", "retry", "failed"]
    usage: tuple[int, int]
    entry: bytes
    answer: bytes
    calls: list[CallPlan]
    error: bytes
    delay: int
    input_at_fault: bool
    results_at_fault: bool
    too_long: bool
