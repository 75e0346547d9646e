from offpath import Context, ToolError, before_call, tool
from offpath.toolkit import CallRequest

from . import tasks
from .models import Order


@before_call
def own_orders_only(request: CallRequest) -> None:
    order_id, user_id = request.arguments.get("order_id"), request.ctx.vars["user_id"]
    if order_id is not None and not Order.objects.filter(pk=order_id, customer=user_id).exists():
        raise ToolError("This customer has no such order.")


@tool(idempotent=True)
async def list_orders(ctx: Context) -> list[dict[str, object]]:
    """List the customer's orders."""
    orders = Order.objects.filter(customer=ctx.vars["user_id"]).values("id", "item", "euros", "status")
    return [order async for order in orders]


@tool(approval=lambda order_id: Order.objects.get(pk=order_id).euros > 100)
def cancel_order(order_id: int) -> str:
    """Cancel an order that has not been shipped."""
    if not Order.objects.filter(pk=order_id, status="paid").update(status="cancelled"):
        raise ToolError("It is too late to cancel this order.")
    tasks.restock.delay(order_id)
    return "cancelled"


send_invoice = tool(tasks.send_invoice, status="Sending the invoice…")
