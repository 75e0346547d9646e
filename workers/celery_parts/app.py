"""The Celery app of Flower and the `celery` command. A worker's own process has none: it uses only kombu."""

from typing import Any

from celery import Celery
from celery.loaders.base import BaseLoader
from kombu import Connection

from offpath.errors import SetupError
from offpath.settings import Settings

from .broker import CONTROL_EXCHANGE, EVENT_EXCHANGE, broker_connection


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {"control_exchange": CONTROL_EXCHANGE, "event_exchange": EVENT_EXCHANGE}


class _App(Celery):  # type: ignore[misc]
    """The CELERY_* variables are meant for the user's app. They win over any setting, but not over these overrides."""

    backend_cls = "disabled"

    def __init__(self, redis_url: str) -> None:
        super().__init__("offpath", loader=_Loader, fixups=[], set_as_current=False)
        self._redis_url = redis_url

    def connection_for_write(self, *_: object, **__: object) -> Connection:
        return broker_connection(self._redis_url)

    connection_for_read = connection_for_write


def make_app(settings: Settings) -> Celery:
    if not settings.redis_url:
        raise SetupError(
            "Set OFFPATH_REDIS_URL. With `offpath up`, it is unix:// and the path of .offpath/redis/socket."
        )
    return _App(settings.redis_url)
