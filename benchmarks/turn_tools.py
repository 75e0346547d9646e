"""The race's tools, as Offpath declares them. They are not idempotent, so each call has the strictest promise."""

from benchmarks import turn
from offpath import tool


@tool
async def find_order(order_id: int) -> dict[str, str]:
    """Find an order and return its status.

    Args:
        order_id: The number on the receipt.
    """
    return turn.find_order(order_id)


@tool
async def find_invoice(order_id: int) -> dict[str, str]:
    """Find the total on an order's invoice.

    Args:
        order_id: The number on the receipt.
    """
    return turn.find_invoice(order_id)


@tool
async def track_parcel(order_id: int) -> dict[str, str]:
    """Find where an order's parcel is.

    Args:
        order_id: The number on the receipt.
    """
    return turn.track_parcel(order_id)
