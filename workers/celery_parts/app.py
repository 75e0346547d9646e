"""The Celery app of Flower and the `celery` command. A worker's own process has none: it uses only kombu."""

from celery import Celery
from kombu import Connection

from offpath.errors import SetupError
from offpath.settings import Settings

from .broker import CONTROL_EXCHANGE, EVENT_EXCHANGE, broker_connection
from .own_app import OwnApp


class _ConnectedApp(OwnApp):
    def __init__(self, redis_url: str) -> None:
        super().__init__()
        self.conf.update(control_exchange=CONTROL_EXCHANGE, event_exchange=EVENT_EXCHANGE)
        self._redis_url = redis_url

    def connection_for_write(self, *_: object, **__: object) -> Connection:
        return broker_connection(self._redis_url)

    connection_for_read = connection_for_write


def make_app(settings: Settings) -> Celery:
    if not settings.redis_url:
        raise SetupError(
            "Set OFFPATH_REDIS_URL. With `offpath up`, it is unix:// and the path of .offpath/redis/socket."
        )
    return _ConnectedApp(settings.redis_url)
