"""Health checks and metrics."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from offpath import routing
from offpath.store import Refused

from ..metrics import Snapshot
from ..problems import Problem
from ..services import services_of

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """This process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def readiness(request: Request) -> dict[str, object]:
    """Redis has room, and a worker is taking steps, calls and deliveries. Named queues that lack one are listed."""
    services = services_of(request)
    workers = await services.store.live_workers()
    served = {queue for queues in workers for queue in queues}
    unserved = [
        group
        for group in routing.groups(services.toolbox)
        if not served.issuperset(routing.slots_by_queue(services.settings, group))
    ]
    if routing.DEFAULT_GROUP in unserved:
        raise Problem(503, "no_worker", "No worker is taking from the default queue.", {"Retry-After": "1"})
    level = (await services.store.memory()).level
    if level == "full":  # Checked last, since `offpath up` and Compose take this to mean that a worker is up.
        raise Refused("store_full")
    return {
        "status": "ready",
        "workers": sum(map(bool, workers)),
        "queues_without_worker": unserved,
        "store_memory": level,
    }


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    services = services_of(request)
    figures = await services.store.figures(routing.all_queues(services.settings, services.toolbox))
    snapshot = Snapshot(figures, len(await services.store.live_workers()), await services.store.memory())
    return Response(generate_latest(snapshot), media_type=CONTENT_TYPE_LATEST)
