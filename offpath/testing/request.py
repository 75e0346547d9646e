"""A request to the stand-in, read the same way whichever protocol it came in."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Request:
    provider: str
    model: str
    stream: bool
    body: dict[str, Any] = field(repr=False)
    system: str | None = None
    tools: list[str] = field(default_factory=list)
    answer_now: bool = False
    user_texts: list[str] = field(default_factory=list)  # One per user message or note, oldest first.
    results: list[dict[str, Any]] = field(default_factory=list)  # For the model's latest message, if it had calls.
    all_results: list[dict[str, Any]] = field(default_factory=list)

    def add_results(self, results: list[dict[str, Any]]) -> None:
        self.results = results
        self.all_results += results


class Violation(Exception):
    """The real service would refuse this request, or misread it."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise Violation(rule)
