"""Joins the Lua files into one Redis function library."""

import hashlib
from importlib.resources import files

_MODULES = (
    "base records index metrics timers gates backoff limits sizes queues work claims intake events history "
    "conversations accept turns waits calls steps retry settle deploys celery_tasks legs deliveries batch_rows "
    "batch_memory batch_width batch_lines batches batch_calls batch_uploads attempts secret_owner sweep main"
)


def _build() -> tuple[str, str, str]:
    folder = files("offpath.store") / "lua"
    base, *rest = ((folder / f"{name}.lua").read_text(encoding="utf-8") for name in _MODULES.split())
    code = "local entry_point\n" + base + "".join(f"do\n{module}end\n" for module in rest)
    # Named by content, so two releases can share a Redis during a rolling upgrade.
    name = "offpath_" + hashlib.sha256(code.encode()).hexdigest()[:16]
    function = f"{{ function_name = '{name}', callback = entry_point, flags = {{ 'allow-oom', 'no-cluster' }} }}"
    library = f"#!lua name={name}\n{code}redis.register_function({function})\n"
    return name, library, f"#!lua flags=allow-oom,no-cluster\n{code}return entry_point(KEYS, ARGV)\n"


NAME, SOURCE, SCRIPT = _build()  # SCRIPT is the same code for EVAL.
