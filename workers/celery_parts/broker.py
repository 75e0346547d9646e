"""A kombu connection to Offpath's Redis, for Celery's events and remote control."""

from urllib.parse import parse_qs, quote, urlsplit

from kombu import Connection

from offpath.store.connection import tls_options

# Not Celery's defaults, so that our commands and events stay separate from another app's on the same database.
CONTROL_EXCHANGE = "offpath"
EVENT_EXCHANGE = "offpath.celeryev"


def broker_connection(redis_url: str) -> Connection:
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
    return Connection(
        url,
        ssl=tls_options(redis_url),
        transport_options={"ack_emulation": False, "socket_timeout": 5, "socket_connect_timeout": 2},
    )
