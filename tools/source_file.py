"""What the JSON files of MCP servers and of HTTP tools have in common."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator
from yarl import URL

from offpath.errors import SetupError

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def read_entries(path: Path, section: str) -> dict[str, dict[str, Any]]:
    """The named entries under the file's `section` key."""
    try:
        document = json.loads(path.expanduser().read_bytes(), object_pairs_hook=_reject_duplicate_keys)
    except OSError as error:
        raise SetupError(f"Could not read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from None
    entries = document.get(section) if isinstance(document, dict) else None
    if not (isinstance(entries, dict) and entries and all(isinstance(entry, dict) for entry in entries.values())):
        raise SetupError(
            f'{path} must look like {{"{section}": {{"NAME": {{…}}}}}}. '
            "A file of httpTools goes with --tools, and one of mcpServers with --mcp."
        )
    return entries


@contextmanager
def as_setup_error(origin: str) -> Iterator[None]:
    """Turn a fault in an entry into a start-up message that says where it is."""
    try:
        yield
    except ValueError as error:
        raise SetupError(f"{origin}: {error}") from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # The later one would silently replace the earlier, with its approval and its limits.
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice in one object")
        found[key] = value
    return found


def _variable(match: re.Match[str]) -> str:
    value = os.environ.get(match[1]) or match[2]
    if value is None:
        raise ValueError(f"the environment variable {match[1]} is not set")
    return value


def _address(url: str) -> str:
    try:
        parsed = URL(url)
    except ValueError:  # Its message may quote a password.
        parsed = URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("it must be an http:// or https:// address")
    return url


def _header_lines(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
            raise ValueError(f"{name!r} must have a header's name, and one line of ASCII as its value")
    return {name: value.strip() for name, value in headers.items()}


Expanded = Annotated[str, AfterValidator(lambda text: _VARIABLE.sub(_variable, text))]
Address = Annotated[Expanded, AfterValidator(_address)]
Headers = Annotated[dict[str, Expanded], AfterValidator(_header_lines)]
