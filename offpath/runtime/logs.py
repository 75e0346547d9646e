"""Structured logs. An exception is shown by its type and frames, since its message may hold users' text."""

import asyncio
import json
import logging
import sys
import time
import traceback
from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from offpath.settings import Settings

# The ids of the current work, added to every line that it logs, a tool's own lines included.
log_ids: ContextVar[Mapping[str, str]] = ContextVar("log_ids", default=MappingProxyType({}))


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03d}Z"
        level, ids, failure = record.levelname.lower(), log_ids.get(), {}
        if record.exc_info and record.exc_info[0]:
            frames = "".join(traceback.format_tb(record.exc_info[2]))
            failure = {"exception": record.exc_info[0].__qualname__, "frames": frames}
        if self._as_json:
            line = {"time": when, "level": level, "logger": record.name, "message": record.getMessage()}
            return json.dumps({**line, **ids, **failure})
        named_ids = "".join(f" {name}={value}" for name, value in ids.items())
        return "\n".join([f"{when} {level} {record.getMessage()}{named_ids}", *failure.values()]).rstrip()


def set_up_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], level=max(logging.INFO, _level(settings)), force=True)
    logging.getLogger("offpath").setLevel(_level(settings))
    # Below the warning level, these libraries log URLs, payloads, or a line per request.
    http_clients = ("aiohttp", "httpx", "httpcore", "httpx2", "httpcore2")
    for library in ("uvicorn", "celery", "kombu", "google_genai", "openai", "mcp", *http_clients):
        logging.getLogger(library).setLevel(logging.WARNING)


def log_loop_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncio's own handler prints the failed task's repr, with the exception's message."""
    logging.getLogger("offpath").error("An error in a background task", exc_info=context.get("exception"))


def _level(settings: Settings) -> int:
    return logging.getLevelNamesMapping()[settings.log_level.upper()]
