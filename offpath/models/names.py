"""Tools' names as providers take them. OpenAI's rule is the narrowest, so every provider gets that form."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache

from offpath.models.base import Declaration

MAX_WIRE_NAME_CHARS = 64
Aliases = tuple[tuple[str, str], ...]  # Each tool's name that is replaced, with its replacement.


def wire_name(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (plain if re.match(r"[A-Za-z_]", plain) else f"_{plain}")[:MAX_WIRE_NAME_CHARS]


def wire_names(names: Collection[str]) -> dict[str, str]:
    """A unique wire name for each name. A valid name is kept, and a changed one gains a hash if it collides."""
    found = {name: wire_name(name) for name in names}
    uses = Counter(found.values())
    for name in sorted(name for name, plain in found.items() if plain != name and uses[plain] > 1):
        unique, digest = found[name], name
        while unique in uses:
            digest = hashlib.sha256(digest.encode()).hexdigest()[:6]
            unique = f"{found[name][: MAX_WIRE_NAME_CHARS - 7]}_{digest}"
        found[name], uses[unique] = unique, 1
    return found


@lru_cache(maxsize=64)
def aliases_of(tools: tuple[Declaration, ...]) -> Aliases:
    return tuple((name, alias) for name, alias in wire_names([tool.name for tool in tools]).items() if alias != name)


def name_in_history(name: str, aliases: Aliases) -> str:
    """An earlier call may be of a tool that is no longer offered, or of one that a model made up."""
    return dict(aliases).get(name) or wire_name(name)
