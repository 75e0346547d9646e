import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.harness.waiting import PATIENCE


@contextmanager
def open_browser():
    """Playwright runs an event loop in this thread meanwhile, so no test that needs its own may run inside."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, 'mark the test with needs("chromium|google-chrome")'
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
