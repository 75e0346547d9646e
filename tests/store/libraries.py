"""The store's Lua files, and libraries with a few lines changed."""

import re
from importlib.resources import files

from offpath.store.library import build, read_files

TEXTS = dict(read_files(files("offpath.store") / "lua"))
KEYS = re.findall(r"= '(offpath:[\w:-]+)'", TEXTS["schema.lua"])
RECORD = re.compile(r"offpath:((turn|call|msg|batch)_\w+|(conversation|line):.+)")


def altered_library(*edits, added=None):
    """Each edit is a file, a text that it holds once, and what to put in its place."""
    texts = TEXTS | (added or {})
    for path, old, new in edits:
        assert texts[path].count(old) == 1, f"{path} has changed, so this edit must too"
        texts[path] = texts[path].replace(old, new)
    return build(texts, strict=True)


def is_declared(key):
    return RECORD.fullmatch(key) or any(key.startswith(each) if each.endswith(":") else key == each for each in KEYS)


def undeclared_keys(client):
    return [key for key in client.keys("*") if not is_declared(key)]
