"""Warns of misspelt OFFPATH_* variables, which would silently leave a setting at its default."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

PREFIX = "OFFPATH_"


def warnings_for(variables: Iterable[str]) -> Iterator[str]:
    """Only near misses count: Kubernetes, for one, sets OFFPATH_PORT and others for a service of that name."""
    given = sorted(name.removeprefix(PREFIX) for name in variables if name.startswith(PREFIX))
    if not given:
        return
    from offpath.settings import Settings

    known = [name.upper() for name in Settings.model_fields]
    for name in given:
        if name.upper() not in known and (nearest := get_close_matches(name.upper(), known, 1, cutoff=0.75)):
            yield f"{PREFIX}{name} is not a setting, and has no effect. Did you mean {PREFIX}{nearest[0]}?"
