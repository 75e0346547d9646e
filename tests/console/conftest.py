import pytest

from .browser import open_browser


@pytest.fixture(scope="package")
def shared_page():
    with open_browser() as browser:
        yield browser.new_page()


@pytest.fixture
def page(shared_page):
    """Any script error, or breach of the page's policy, fails the test."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: "Failed to load resource" in message.text or faults.append(message.text),
    }
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    shared_page.set_viewport_size({"width": 1280, "height": 720})
    yield shared_page
    shared_page.unroute_all(behavior="ignoreErrors")
    shared_page.evaluate("sessionStorage.clear()")
    shared_page.goto("about:blank")
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    assert not faults


@pytest.fixture
def console(page, cluster):
    return Console(page, cluster.url)


class Console:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.answer = page.locator(".answer").last
        self.status = page.locator(".summary .badge")

    def open(self, turn=None):
        self.page.goto(f"{self.url}/#{turn['id']}" if turn else self.url)
        return self

    def say(self, message):
        self.page.get_by_role("textbox", name="Message").fill(message)
        self.page.keyboard.press("Enter")

    def entry(self, name):
        return self.page.get_by_role("article", name=name, exact=True)

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()
