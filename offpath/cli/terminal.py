"""Keeps other people's text from driving the terminal."""

import re

# Control characters but tab and newline, and the marks that reorder a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out what a terminal would act on. The escapes are JSON's, so JSON text stays valid."""
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
