"""The code blocks of the how-to pages."""

import re
from pathlib import Path
from typing import NamedTuple

PAGES = ("guard-rails.md", "conversations.md", "streaming.md")
HELPERS = "Run the examples"


class Block(NamedTuple):
    heading: str
    kind: str  # Its language, or "tools" for a part of tools.py.
    text: str


def _read(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    heading = None
    for title, language, code in re.findall(r"^#+ ([^\n]+)|^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        heading = title or heading
        if language:
            yield Block(heading, "tools" if code.startswith("# tools.py") else language, code)


BLOCKS = [block for page in PAGES for block in _read(page)]


def block(heading, kind):
    [text] = [block.text for block in BLOCKS if (block.heading, block.kind) == (heading, kind)]
    return text
