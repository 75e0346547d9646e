"""What a turn or a batch keeps of its request for later: where its webhooks go, and what its tools are told."""

from collections.abc import Iterable, Mapping
from typing import Any

from offpath import jsontext
from offpath.ids import digest
from offpath.store.blobs import Envelope, ToolContext, WebhookTarget
from offpath.store.turns import Webhook
from offpath.store.work import milliseconds

from .problems import invalid
from .services import Caller, Services

MAX_IDEMPOTENCY_KEY_CHARS = 255


def webhook_target(
    services: Services, caller: Caller, url: str, events: Iterable[str], envelope: Envelope = "standard"
) -> tuple[Webhook, bytes]:
    """Returns what the store needs, and the blob "target" for the delivery task."""
    settings = services.settings
    loopback = not settings.api_keys  # Whoever reaches a keyless API is on this machine already.
    try:
        host = services.guard.check_url(url, loopback)
    except ValueError as refusal:
        raise invalid([("webhook_url", str(refusal))], "webhook_url_refused") from None
    webhook = Webhook(host=host, events=list(events), timeout=milliseconds(settings.webhook_timeout))
    bare_use = services.secret_owner.use_by(caller.tenant)
    target = WebhookTarget(url=url, origin=caller.origin, loopback=loopback, sole_tenant=bare_use, envelope=envelope)
    if services.tracer:
        target["trace"] = services.tracer.traceparent()
    return webhook, jsontext.dumps(target)


def tool_context(services: Services, caller: Caller, variables: dict[str, Any] | None) -> bytes:
    """The blob "context"."""
    context = ToolContext(vars=variables or {}, origin=caller.origin)
    if services.tracer:
        context["trace"] = services.tracer.traceparent()
    return jsontext.dumps(context)


def idempotency_key(headers: Mapping[str, str]) -> str | None:
    key = headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= MAX_IDEMPOTENCY_KEY_CHARS:
        raise invalid([("Idempotency-Key", f"it must have 1 to {MAX_IDEMPOTENCY_KEY_CHARS} characters")])
    return key and digest(key.encode())
