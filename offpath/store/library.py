"""Joins the Lua files into one Redis function library."""

import hashlib
from importlib.resources import files

_MODULES = (
    "base records index metrics timers gates backoff limits queues work claims intake events history conversations "
    "accept turns waits calls steps retry settle legs deliveries batch_rows batch_lines batches batch_calls "
    "batch_uploads sweep main"
)


def _build() -> tuple[str, str]:
    folder = files("offpath.store") / "lua"
    base, *rest = ((folder / f"{name}.lua").read_text(encoding="utf-8") for name in _MODULES.split())
    code = base + "".join(f"do\n{module}end\n" for module in rest)
    # Named by content, so two releases can share a Redis during a rolling upgrade.
    name = "offpath_" + hashlib.sha256(code.encode()).hexdigest()[:16]
    return name, f"#!lua name={name}\nlocal NAME = '{name}'\n{code}"


NAME, SOURCE = _build()
