"""Runs the examples as the pages print them. Only the model's part is written here."""

import shlex
import threading

import pytest

from offpath.testing import Ask, Say
from tests.console.browser import open_browser
from tests.harness import Cluster

from .pages import BLOCKS, HELPERS, block

DONE = Say("Done.")
COUNT_STOCK = Ask(("count_stock", {}))


def refunds(*amounts):
    return Ask(*[("refund", {"order_id": order, "euros": euros}) for order, euros in enumerate(amounts, 4821)])


def introduce(request):
    return Say(request.user_texts[0].replace("I am", "You are"))


# For each heading: a part of each message that its example sends, and the model's replies.
MODEL = {
    "Ask for approval": {"Refund 80": [refunds(80, 500), DONE]},
    "Run a tool on the user's device": {"It is dark": [Ask(("set_torch", {"on": True})), DONE]},
    "Finish the work elsewhere": {"launch video": [Ask(("render_video", {"title": "Launch"})), DONE]},
    "Log or refuse any request": {"Refund 10": [refunds(10), DONE]},
    "Cancel a turn": {"Scan the archive": [Ask(("scan_archive", {}))]},
    "Limit a tool or the model": {"Upscale": [Ask(("upscale", {"image": "cat.png"})), DONE]},
    "When a turn is running": {"whole archive": [Ask(("scan_archive", {}))], "Hello?": [DONE]},
    "While a turn waits": {"Refund 90": [refunds(90), DONE], "you close": [Say("At six.")]},
    "Bring in a chat, read it and delete it": {"my name": [introduce]},
    "Send images, audio or PDFs": {"the total": [DONE]},
    "Resume": {
        "much stock": [COUNT_STOCK, Say("Er, ", break_after=1, chunks=2), Say("There are 412 items.", chunks=3)]
    },
}
CLIENTS = [each.heading for each in BLOCKS if each.kind == "python" and each.heading != HELPERS]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("howto")
    (folder / "tools.py").write_text("\n".join(each.text for each in BLOCKS if each.kind == "tools"))
    (folder / "receipt.png").write_bytes(b"\x89PNG")
    with Cluster(folder, tools=["tools.py"]) as cluster:
        for command in (each.text for each in BLOCKS if each.kind == "sh"):
            cluster.offpath(*shlex.split(command.removeprefix("offpath ")))
        yield cluster


@pytest.mark.parametrize("heading", CLIENTS)
def test_an_example_prints_what_its_page_shows(stack, heading, monkeypatch, capsys):
    monkeypatch.chdir(stack.folder)
    monkeypatch.setenv("OFFPATH_URL", stack.url)
    monkeypatch.setenv("no_proxy", "*")
    scripts = [stack.model.script(marker, *replies) for marker, replies in MODEL[heading].items()]
    names = {}

    exec(block(HELPERS, "python") + block(heading, "python"), names)
    names["api"].close()

    assert capsys.readouterr().out == block(heading, "text")
    assert not any(script.replies for script in scripts)


@pytest.mark.needs("chromium|google-chrome")
def test_the_browser_example_shows_progress_and_drops_a_false_start(stack):
    release = threading.Event()
    message, _ = stack.script(
        COUNT_STOCK, Say("Er, well", chunks=2, break_after=1, hold=release), Say("There are 412.", chunks=2)
    )
    turn = stack.api.send_turn(message, stream=True)

    with open_browser() as browser:
        page = browser.new_page()
        page.goto(f"{stack.url}/healthz")
        follow = block("In a browser", "js")
        page.evaluate(f"links => {{ window.shown = []; ({follow})(links, text => shown.push(text)) }}", turn["links"])
        page.wait_for_function("() => shown.includes('Er, ')")
        release.set()
        page.wait_for_function("() => shown.filter(text => text === 'There are 412.').length === 2")
        shown = page.evaluate("shown")

    assert shown[:4] == ["Looking it up…", "Counting the stock…", "Aisle 1 of 2", "Aisle 2 of 2"]
    assert shown[shown.index("Er, ") + 1] == ""
