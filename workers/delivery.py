"""The delivery task: one attempt at one webhook message."""

import logging

from offpath.formats.blobs import read_target
from offpath.store.work import DeliveryClaim, DeliveryOutcome, milliseconds
from offpath.webhooks.envelopes import ENVELOPES
from offpath.webhooks.schedule import next_delay
from offpath.webhooks.signing import secrets_for

from .job import Job, Worker

log = logging.getLogger("offpath.deliveries")


async def run_delivery(worker: Worker, job: Job[DeliveryClaim]) -> DeliveryOutcome:
    claim = job.claim
    target = read_target(claim["target"])
    body = ENVELOPES[target["envelope"]](claim, target, worker.links)
    secrets = secrets_for(worker.settings, worker.store.secret, claim["tenant"], target["sole_tenant"])
    attempt = await worker.sender.send(target["url"], claim["id"], body, secrets, target["loopback"])
    if attempt.delivered:
        return {"status": "delivered", "http_status": attempt.http_status, "error": None, "delay": 0}
    delay = None if attempt.final else next_delay(claim["tried"] + 1, attempt.retry_after)
    if delay is None:
        log.warning("A webhook was given up. GET /v1/deliveries?status=failed gives the cause")
    return {
        "status": "failed" if delay is None else "retry",
        "http_status": attempt.http_status,
        "error": attempt.error,
        "delay": milliseconds(delay or 0),
    }
