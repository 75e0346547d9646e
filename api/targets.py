"""What a turn or a batch keeps of its request for later: where its webhooks go, and what its tools are told."""

from collections.abc import Iterable, Mapping
from typing import Any

from offpath import jsontext
from offpath.ids import digest
from offpath.store.turns import Webhook
from offpath.store.work import milliseconds

from .problems import invalid
from .services import Caller, Services

MAX_IDEMPOTENCY_KEY_CHARS = 255


def webhook_target(
    services: Services, caller: Caller, url: str, events: Iterable[str], **extra: object
) -> tuple[Webhook, bytes]:
    """Returns what the store needs, and the blob "target" for the delivery task."""
    settings = services.settings
    loopback = not settings.api_keys  # Whoever reaches a keyless API is on this machine already.
    try:
        host = services.guard.check_url(url, loopback)
    except ValueError as refusal:
        raise invalid([("webhook_url", str(refusal))], "webhook_url_refused") from None
    webhook = Webhook(host=host, events=" ".join(events), timeout=milliseconds(settings.webhook_timeout))
    bare_use = services.secret_owner.use_by(caller.tenant)
    target = {"url": url, "origin": caller.origin, "loopback": loopback, "sole_tenant": bare_use}
    return webhook, jsontext.dumps({**target, "envelope": "standard", **_trace(services), **extra})


def tool_context(services: Services, caller: Caller, variables: Mapping[str, Any] | None) -> bytes:
    """The blob "context"."""
    return jsontext.dumps({"vars": variables or {}, "origin": caller.origin, **_trace(services)})


def idempotency_key(headers: Mapping[str, str]) -> str | None:
    key = headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= MAX_IDEMPOTENCY_KEY_CHARS:
        raise invalid([("Idempotency-Key", f"it must have 1 to {MAX_IDEMPOTENCY_KEY_CHARS} characters")])
    return key and digest(key.encode())


def _trace(services: Services) -> dict[str, str | None]:
    return {"trace": services.tracer.traceparent()} if services.tracer else {}
