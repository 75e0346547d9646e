"""Webhook deliveries."""

from typing import Annotated, get_args

from fastapi import APIRouter, Query, Request, Response

from offpath.webhooks.signing import secrets_for

from ..http.bodies import json_response, page_response
from ..schemas.records import Delivery, DeliveryPage, DeliveryStatus
from ..schemas.requests import Before, Limit
from ..services import caller_of, services_of

router = APIRouter(prefix="/v1", tags=["webhooks"])


@router.get("/deliveries", response_model=DeliveryPage)
async def list_deliveries(
    request: Request,
    status: DeliveryStatus | None = None,
    subject_id: Annotated[str | None, Query(max_length=100, description="A turn's or a batch's id.")] = None,
    before: Before = None,
    limit: Limit = 50,
) -> Response:
    """Newest first, with their attempts."""
    store, tenant = services_of(request).store, caller_of(request).tenant
    statuses = [status] if status else get_args(DeliveryStatus)
    if subject_id is None:
        page = await store.newest("delivery", tenant, statuses, before, limit)
    else:
        page = await store.deliveries_of(tenant, subject_id, statuses, before, limit)
    return page_response((item.json for item in page.items), next=page.next)


@router.post("/deliveries/{delivery_id}/retry", response_model=Delivery)
async def retry_delivery(request: Request, delivery_id: str) -> Response:
    """Try a failed or waiting delivery now, under the same id."""
    return json_response(await services_of(request).store.retry_delivery(caller_of(request).tenant, delivery_id))


@router.get("/webhook-secret")
async def read_webhook_secret(request: Request) -> dict[str, list[str]]:
    """The secrets that sign your webhooks: one, or several during a rotation."""
    services, tenant = services_of(request), caller_of(request).tenant
    bare_use = services.targets.secret_owner.use_by(tenant)
    return {"secrets": secrets_for(services.settings, services.store.secret, tenant, bare_use)}
