"""What a worker waits for once it has been told to stop."""

import asyncio
import logging
import time
from collections import Counter
from typing import Any

from .job import Job
from .pool import Pool

log = logging.getLogger("offpath.worker")

REPEATABLE_SECONDS = 30
REPORT_PERIOD = 30
SLACK_SECONDS = 15  # Added to a call's timeout, to cover starting it and recording its outcome.


async def drain(pool: Pool, grace: float | None) -> None:
    """Take nothing new. With no `grace`, a call that cannot be run again has until its own timeout."""
    draining = asyncio.ensure_future(pool.drain())
    try:
        await asyncio.wait([draining], timeout=grace if grace is not None else 0.5)
        if grace is None and not draining.done():
            _report(pool)
            await asyncio.wait([draining], timeout=REPEATABLE_SECONDS)
            for job in list(pool.jobs.values()):
                if not _runs_once(job):
                    job.stop()
            while not draining.done() and (seconds := _seconds_left(pool) + SLACK_SECONDS) > 0:
                _report(pool)
                await asyncio.wait([draining], timeout=min(seconds, REPORT_PERIOD))
    finally:
        draining.cancel()


def _runs_once(job: Job[Any]) -> bool:
    return job.claim.get("idempotent") is False


def _seconds_left(pool: Pool) -> float:
    deadlines = (job.started + job.claim["timeout"] / 1000 for job in pool.jobs.values() if _runs_once(job))
    return float(max(deadlines, default=0) - time.time())


def _report(pool: Pool) -> None:
    if tools := Counter(job.claim["name"] for job in pool.jobs.values() if _runs_once(job)):
        log.warning(
            "Stopping, after calls that cannot be run again: %s. They time out within %.0f s; "
            "a second signal interrupts them",
            ", ".join(f"{count} of {name}" for name, count in tools.most_common()),
            max(0, _seconds_left(pool)),
        )
