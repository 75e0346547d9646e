"""Sets up Django, and manages its connections as in a request. Does nothing if Django is not in use."""

import logging
import os
import sys
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager, contextmanager
from importlib.util import find_spec

from offpath.toolkit.results.outcome import log_fault

_ALLOW_BLOCKING = "DJANGO_ALLOW_ASYNC_UNSAFE"


def set_up() -> None:
    if not (os.environ.get("DJANGO_SETTINGS_MODULE") and find_spec("django")):
        return
    import django
    from django.conf import settings

    root, ours = logging.getLogger(), logging.getLogger("offpath")
    handlers = list(root.handlers)
    for database in settings.DATABASES.values():
        if database.get("OPTIONS", {}).get("pool"):
            database["CONN_HEALTH_CHECKS"] = True  # Or the pool hands out connections that the server has dropped.
    django.setup()
    # The project's LOGGING must neither silence Offpath nor print the exception messages that its own format omits.
    if handlers and root.handlers != handlers:
        ours.handlers, ours.propagate = handlers, False
    for name in list(root.manager.loggerDict):
        if name.partition(".")[0] == "offpath":
            logging.getLogger(name).disabled = False


def in_use() -> bool:
    """Whether Django is set up, by `set_up` or by a tools file."""
    return "django.apps" in sys.modules and bool(sys.modules["django.apps"].apps.ready)


@contextmanager
def as_in_a_request() -> Iterator[None]:
    """For a piece of work in a thread. It never starts on a connection that the server has dropped."""
    if not in_use():
        yield
        return
    from django import db

    with _logging_faults():
        for connection in db.connections.all(initialized_only=True):
            if connection.connection is not None and not connection.is_usable():
                connection.close()
    try:
        yield
    finally:
        with _logging_faults():
            db.reset_queries()
            db.close_old_connections()


def close_connections() -> None:
    """Closes the calling thread's database connections."""
    if in_use():
        from django import db

        with _logging_faults():
            db.connections.close_all()


@asynccontextmanager
async def queries_in(thread: Executor) -> AsyncIterator[None]:
    """Makes the async ORM use `thread`. Otherwise all calls would share one thread and its connection."""
    if not in_use():
        yield
        return
    from asgiref.sync import SyncToAsync, ThreadSensitiveContext

    async with ThreadSensitiveContext() as context:
        SyncToAsync.context_to_thread_executor[context] = thread
        try:
            yield
        finally:
            del SyncToAsync.context_to_thread_executor[context]


@contextmanager
def blocking_allowed() -> Iterator[None]:
    """Allows blocking ORM calls on an event loop that has nothing else to do."""
    if not in_use() or _ALLOW_BLOCKING in os.environ:
        yield
        return
    os.environ[_ALLOW_BLOCKING] = "true"
    try:
        yield
    finally:
        close_connections()
        del os.environ[_ALLOW_BLOCKING]


@contextmanager
def _logging_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log_fault("Cleaning up Django's connections", error)
