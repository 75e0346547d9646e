"""Keeps tests from using an installed program without saying so, since the suite must pass with only Python and pip.

A test's PATH holds Python's own folder and a few POSIX tools. One marked `@pytest.mark.needs("node", "npm")` gets the
whole PATH, or skips if a program is missing. "a|b" means either.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

POSIX_TOOLS = ("sh", "cat", "cp", "env", "false", "grep", "mkdir", "mv", "printf", "rm", "sleep", "true", "uname")
BARE_PATH = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any test that would skip")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): the installed programs that the test runs")
    folder = tempfile.mkdtemp(prefix="offpath-path-")
    config.add_cleanup(lambda: shutil.rmtree(folder))
    for tool in POSIX_TOOLS:
        Path(folder, tool).symlink_to(shutil.which(tool))
    config.stash[BARE_PATH] = f"{Path(sys.executable).parent}{os.pathsep}{folder}"


def _needed(item):
    return [program for mark in item.iter_markers("needs") for program in mark.args]


def pytest_collection_modifyitems(items):
    for item in items:
        if missing := [names for names in _needed(item) if not any(map(shutil.which, names.split("|")))]:
            item.add_marker(pytest.mark.skip(f"not on PATH: {', '.join(missing)}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        if not _needed(item):
            patch.setenv("PATH", item.config.stash[BARE_PATH])
        return (yield)


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips forbids this: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)
