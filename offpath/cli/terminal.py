"""Keeps untrusted text from sending control sequences to the terminal."""

import re

# Control characters other than tab and newline, and the bidirectional marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape what a terminal would act on. The escapes are JSON's, so JSON text stays valid."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
