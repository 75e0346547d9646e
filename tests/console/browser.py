import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.waiting import PATIENCE


@contextmanager
def open_browser():
    """Playwright runs an event loop in this thread meanwhile, so no test that needs its own may run inside."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
