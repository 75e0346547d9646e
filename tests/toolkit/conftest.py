import sys
import textwrap

import pytest

IMPORTS = "import asyncio, os, time; from offpath import *\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a user's file, whose own text begins at line 2. What it imports is forgotten afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    before = set(sys.modules)

    def write(source, name="my_tools.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(IMPORTS + textwrap.dedent(source).lstrip("\n"))
        return str(path)

    yield write
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]
