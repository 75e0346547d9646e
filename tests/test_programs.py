"""The rules of programs.py, tried on a suite of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import subprocess
import pytest

def test_quiet():
    subprocess.run(["installed"])

@pytest.mark.needs("absent|installed")
def test_declared():
    subprocess.run(["installed"], check=True)

@pytest.mark.needs("installed", "absent")
def test_missing():
    subprocess.run(["absent"])
"""


@pytest.mark.parametrize(
    ("options", "summary"), [([], "1 failed, 1 passed, 2 skipped"), (["--no-skips"], "1 failed, 1 passed, 2 errors")]
)
def test_a_program_is_out_of_reach_until_declared_and_a_skip_names_it(tmp_path, options, summary):
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('absent')")
    (tmp_path / "installed").write_text("#!/bin/sh\n")
    (tmp_path / "installed").chmod(0o700)
    env = {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    argv = [sys.executable, "-m", "pytest", "-p", "tests.programs", "-ra", "--continue-on-collection-errors", *options]

    output = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    assert summary in output
    assert "FAILED test_suite.py::test_quiet - FileNotFoundError" in output
    assert "not on PATH: absent" in output
