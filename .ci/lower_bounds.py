"""Prints constraints that hold each dependency, and each of the users' extras, at its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [needs for name, needs in project["optional-dependencies"].items() if name not in ("test", "bench", "lint")]
for requirements in (project["dependencies"], *extras):
    for requirement in requirements:
        bounded = re.match(r"([\w.-]+)(?:\[.*\])?[>=]=([\w.]+)", requirement)
        if not bounded:
            raise SystemExit(f"Give {requirement} a lower bound.")
        print(f"{bounded[1]}=={bounded[2]}")
