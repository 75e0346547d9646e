"""The call task: run one attempt of a tool, and decide whether another follows."""

import asyncio
import threading
from functools import partial

from offpath import jsontext
from offpath.store.calls import CallClaim, CallOutcome
from offpath.store.work import Work, milliseconds
from offpath.toolkit import Context, Outcome, Rejected, Tool, told_result

from .backoff import retry_delay
from .job import Job, Worker, error_json

RETRIES_ON_REQUEST = 3  # For a tool that raises Retry but sets no `retries`.
PROGRESS_PERIOD = 0.1
# The tool did its work, and would give the same again.
_NOT_WORTH_RETRYING = ("result_too_large", "invalid_result")


async def run_call(worker: Worker, job: Job[CallClaim]) -> CallOutcome:
    claim = job.claim
    tool = worker.toolbox.tools.get(claim["name"])
    if tool is None:
        message = "The worker that took this call does not have the tool. Give every process the same OFFPATH_TOOLS."
        return {"status": "failed", "error": error_json("unknown_tool", message)}
    loop = asyncio.get_running_loop()
    progress = _Progress(loop, worker.store.work, claim["ticket"])
    context = job.context = _context(worker, claim, progress)
    timer = loop.call_later(tool.timeout, _time_out, worker, job, tool)
    try:
        arguments = jsontext.loads(claim["arguments"])
        validated = tool.validate(arguments)
        if claim["screen"]:
            await worker.toolbox.screen(tool.name, validated, context)
        outcome = await worker.runner.run(tool, validated, arguments, context, claim["isolate"])
    except Rejected as rejection:
        return {"status": "rejected", "error": error_json(rejection.code, rejection.message)}
    finally:
        timer.cancel()
        progress.flush()
    return _decide(worker, tool, claim, outcome)


def _context(worker: Worker, claim: CallClaim, progress: "_Progress") -> Context:
    given = jsontext.loads(claim["context"])
    return Context(
        call_id=claim["id"],
        tenant=claim["tenant"],
        vars=given["vars"],
        turn_id=claim.get("turn"),
        conversation_id=claim.get("conversation"),
        batch_id=claim.get("batch"),
        attempt=claim["attempt"],
        state=worker.runner.state,
        on_progress=progress.report,
        make_callback_url=partial(worker.links.callback_url, given["origin"], claim["tenant"], claim["id"]),
    )


def _decide(worker: Worker, tool: Tool, claim: CallClaim, outcome: Outcome) -> CallOutcome:
    if outcome.result is not None:
        told = told_result(outcome.result, worker.settings.model_result_bytes) if "turn" in claim else None
        return {"status": "succeeded", "result": outcome.result, "told": told}
    if outcome.error is None:
        wait = outcome.delay or tool.wait_timeout or worker.settings.wait_timeout
        return {"status": "deferred", "delay": milliseconds(wait)}
    code, error = outcome.error["code"], jsontext.dumps(outcome.error)
    if outcome.status == "retry":
        retries = tool.retries or RETRIES_ON_REQUEST
    else:
        retries = tool.retries if tool.idempotent and code not in _NOT_WORTH_RETRYING else 0
    if claim["retried"] < retries:
        return {"status": "retry", "error": error, "delay": retry_delay(claim["retried"], outcome.delay)}
    told = error_json(code, outcome.told) if outcome.told else None
    if outcome.status == "crashed" and not tool.idempotent:
        return {"status": "interrupted", "error": error, "told": told}
    return {"status": "failed", "error": error, "told": told}


def _time_out(worker: Worker, job: Job[CallClaim], tool: Tool) -> None:
    message = f"The tool did not finish in {tool.timeout:g} s." + (
        "" if tool.idempotent else " The outcome is unknown."
    )
    outcome = Outcome("crashed", error={"code": "timeout", "message": message})
    worker.store.work.time_out(worker.id, job.claim["ticket"], _decide(worker, tool, job.claim, outcome))
    job.stop()


class _Progress:
    """Passes on the first line at once, and after that the latest of each period."""

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Work, ticket: str) -> None:
        self._loop = loop
        self._work = work
        self._ticket = ticket
        self._lock = threading.Lock()
        self._latest: str | None = None
        self._scheduled = False

    def report(self, text: str) -> None:
        with self._lock:
            self._latest, scheduled, self._scheduled = text, self._scheduled, True
        if not scheduled and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._tick)

    def flush(self) -> bool:
        with self._lock:
            text, self._latest = self._latest, None
            self._scheduled = text is not None
        if text is not None:
            self._work.progress(self._ticket, text)
        return text is not None

    def _tick(self) -> None:
        if self.flush():
            self._loop.call_later(PROGRESS_PERIOD, self._tick)
