"""What a tool may be named, and which tool a model means by a name."""

import re
from collections.abc import Collection

from offpath.models.names import Aliases, wire_name
from offpath.toolkit.text import one_line

MAX_NAME_CHARS = 128
# A server tool's name goes into Redis keys, Celery messages and metrics, where other punctuation has a meaning.
SERVER_NAME = re.compile(rf"[\w.:-]{{1,{MAX_NAME_CHARS}}}")
_NAMESPACE = re.compile(r"[\w-]+(?:\.|::?|/)")


def check_name(name: str) -> None:
    if not SERVER_NAME.fullmatch(name):
        raise _refused(name, "letters, digits, '_', '-', '.' or ':'")


def check_client_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_CHARS):
        raise _refused(name, "printable characters")


def _refused(name: str, allowed: str) -> ValueError:
    return ValueError(f"{one_line(name, 80)!r} cannot be a tool's name: use 1 to {MAX_NAME_CHARS} {allowed}")


def intended_name(requested: str, names: Collection[str], aliases: Aliases) -> str | None:
    """The one of `names` that the model asks for, by its alias or behind a namespace such as `default_api.`."""
    by_alias = {alias: name for name, alias in aliases}
    while requested not in by_alias and requested not in names:
        namespace = _NAMESPACE.match(requested)
        # If `rides.book` exists, a request for `rides.cancel` does not mean some other `cancel`.
        if not namespace or any(name.startswith(namespace[0]) for name in names):
            return None
        # Nor does `files.read` mean `read` if `files_read` exists.
        if wire_name(requested) in map(wire_name, names):
            return None
        requested = requested[namespace.end() :]
    return by_alias.get(requested, requested)
