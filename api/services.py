"""What one API process holds open, and who is calling."""

from dataclasses import dataclass
from typing import NamedTuple

from starlette.requests import HTTPConnection

from offpath.links import Links
from offpath.runtime.tracing import Tracer
from offpath.settings import Settings
from offpath.store import Store
from offpath.store.secret_owner import SecretOwner
from offpath.store.watcher import Watcher
from offpath.toolkit import Toolbox
from offpath.webhooks.guard import AddressGuard

from .responses.retries import Retries


@dataclass(frozen=True, eq=False)
class Services:
    settings: Settings
    toolbox: Toolbox
    store: Store
    watcher: Watcher
    links: Links
    guard: AddressGuard
    tracer: Tracer | None
    secret_owner: SecretOwner
    retries: Retries


class Caller(NamedTuple):
    tenant: str
    origin: str  # The API's address, for links.
    token: str | None = None  # Given in place of a key. It reaches one of these two:
    turn: str | None = None
    callback: str | None = None


def services_of(request: HTTPConnection) -> Services:
    services: Services = request.scope["offpath.services"]
    return services


def caller_of(request: HTTPConnection) -> Caller:
    caller: Caller = request.scope["offpath.caller"]
    return caller
