"""Which modules may import which. Imports inside functions and under TYPE_CHECKING count too."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from itertools import permutations
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {"offpath": "offpath", "api": "offpath.api", "workers": "offpath.workers", "tools": "offpath.tools"}
FILES = {
    ".".join([package, *file.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(".__init__"): file
    for folder, package in PACKAGES.items()
    for file in (ROOT / folder).rglob("*.py")
}


def imports_of(module):
    file, found = FILES[module], set()
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            found |= {name if (name := f"{source}.{alias.name}") in FILES else source for alias in node.names}
    return found & FILES.keys()


IMPORTS = {module: imports_of(module) for module in FILES}


def is_in(module, package):
    return f"{module}.".startswith(f"offpath.{package}.")


def test_no_modules_import_each_other_in_a_circle():
    assert "offpath.api.app" in IMPORTS["offpath.api.server"]  # An empty graph would pass too.
    TopologicalSorter(IMPORTS).prepare()  # Its error names the circle.


@pytest.mark.parametrize(
    ("importer", "forbidden"),
    [("models", "webhooks"), ("api", "stack"), *permutations(("api", "workers", "tools"), 2)],
)
def test_a_package_does_not_import_another(importer, forbidden):
    modules = [module for module in IMPORTS if is_in(module, importer)]
    assert modules
    assert [(module, other) for module in modules for other in IMPORTS[module] if is_in(other, forbidden)] == []


def test_a_tool_process_does_not_load_the_store():
    """Each worker has several, and Redis's client would add 10 MB to each."""
    code = "import sys, offpath.workers.processes.child; sys.exit('offpath.store' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
