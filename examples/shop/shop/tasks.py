from celery import shared_task
from django.core.mail import send_mail

from .models import Order


@shared_task(autoretry_for=[OSError], retry_backoff=True)
def send_invoice(order_id: int) -> str:
    """Email an order's invoice to the customer who placed it."""
    order = Order.objects.get(pk=order_id)
    send_mail(f"Invoice {order.pk}", f"{order.item}: {order.euros} €", "shop@example.com", [order.customer.email])
    return "sent"


@shared_task
def restock(order_id: int) -> None:
    Order.objects.filter(pk=order_id).update(status="restocked")
