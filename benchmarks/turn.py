"""The turn that the race runs: 2 steps, 3 parallel calls and 1 signed webhook.

Each turn has a number, and all its results depend on that number, so a swapped or skipped result shows in the answer.
"""

from collections.abc import Callable
from typing import Any


def find_order(order_id: int) -> dict[str, str]:
    """Find an order and return its status."""
    return {"summary": f"Order {order_id} has shipped."}


def find_invoice(order_id: int) -> dict[str, str]:
    """Find the total on an order's invoice."""
    return {"summary": f"It cost {order_id * 3 + 1} cents."}


def track_parcel(order_id: int) -> dict[str, str]:
    """Find where an order's parcel is."""
    return {"summary": f"The parcel is at depot {order_id * 7 + 2}."}


TOOLS: dict[str, Callable[..., dict[str, str]]] = {f.__name__: f for f in (find_order, find_invoice, track_parcel)}


def message(number: int) -> str:
    return f"Tell me about order {number}"


def expected_answer(number: int) -> str:
    return " ".join(function(number)["summary"] for function in TOOLS.values())


def requested_calls(text: str) -> list[tuple[str, dict[str, Any]]]:
    return [(name, {"order_id": int(text.split()[-1])}) for name in TOOLS]


def answer_from(results: list[dict[str, Any]]) -> str:
    """The model's answer, made from nothing but the results it was sent."""
    return " ".join(result["output"]["summary"] if "output" in result else str(result) for result in results)
