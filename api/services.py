"""What one API process holds open, and who is calling."""

from dataclasses import dataclass
from typing import NamedTuple

from starlette.requests import HTTPConnection

from offpath.links import Links
from offpath.runtime.tracing import Tracer
from offpath.settings import Settings
from offpath.store import Store
from offpath.store.watcher import Watcher
from offpath.toolkit import Toolbox
from offpath.turns.builder import TurnBuilder
from offpath.turns.targets import Targets

from .responses.retries import Retries


@dataclass(frozen=True, eq=False)
class Services:
    settings: Settings
    toolbox: Toolbox
    store: Store
    watcher: Watcher
    links: Links
    targets: Targets
    turn_builder: TurnBuilder
    tracer: Tracer | None
    retries: Retries


class Caller(NamedTuple):
    tenant: str
    origin: str  # The API's address, for links.
    token: str | None = None  # A link's token, in place of a key. It gives access to one turn or one call:
    turn: str | None = None
    callback: str | None = None


def services_of(request: HTTPConnection) -> Services:
    services: Services = request.scope["offpath.services"]
    return services


def caller_of(request: HTTPConnection) -> Caller:
    caller: Caller = request.scope["offpath.caller"]
    return caller
