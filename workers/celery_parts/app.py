"""The Celery app that workers, Flower and the `celery` command share."""

import ssl
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

from celery import Celery
from celery.app.amqp import AMQP
from kombu import Consumer

from offpath.errors import SetupError
from offpath.settings import Settings


class _ListingConsumer(Consumer):  # type: ignore[misc]
    """Names the queues for `celery inspect`. The pool pops them itself, many at a time and only what can start."""

    auto_declare = False

    def consume(self, no_ack: bool | None = None) -> None:
        pass


class _Amqp(AMQP):  # type: ignore[misc]
    Consumer = _ListingConsumer


def make_app(settings: Settings) -> Celery:
    if not settings.redis_url:
        raise SetupError(
            "Set OFFPATH_REDIS_URL. With `offpath up`, it is unix:// and the path of .offpath/redis/socket."
        )
    app = Celery("offpath", amqp=_Amqp, fixups=[], set_as_current=False)
    app.conf.update(
        **_broker(settings.redis_url),
        broker_transport_options={"ack_emulation": False, "socket_timeout": 5, "socket_connect_timeout": 2},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,  # Or a Redis at its memory limit ends the worker.
        task_ignore_result=True,
        worker_send_task_events=True,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def _broker(redis_url: str) -> dict[str, Any]:
    """kombu spells a socket's URL its own way, and verifies no certificate unless told to."""
    parts = urlsplit(redis_url)
    query = {name: values[-1] for name, values in parse_qs(parts.query).items()}
    database = query.get("db") or (parts.scheme != "unix" and parts.path.strip("/")) or "0"
    netloc = parts.netloc
    if "password" in query and "@" not in netloc:
        netloc = f"{quote(query.get('username', ''), safe='')}:{quote(query['password'], safe='')}@{netloc}"
    if parts.scheme == "unix":
        url = f"redis+socket://{netloc}{parts.path}?virtual_host={database}"
    else:
        url = f"{parts.scheme}://{netloc}/{database}"
    # Read and write URLs, since CELERY_BROKER_URL, set for some other app, would win over broker_url.
    config: dict[str, Any] = {"broker_url": url, "broker_read_url": url, "broker_write_url": url}
    if parts.scheme == "rediss":
        tls = {name: value for name, value in query.items() if name.startswith("ssl_")}
        config["broker_use_ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **tls}
    return config
