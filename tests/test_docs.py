import json
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from offpath.settings import Settings
from offpath.testing import Ask, Say
from tests.harness import wait_until
from tests.harness.ports import unused_port

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(re.findall(r"docs/[\w.-]+", PAGES[0].read_text()))


def test_the_settings_page_has_every_setting_with_its_default():
    rows = re.findall(
        r"^\| `OFFPATH_(\w+)` \| ?`?([^`|]*)`? ?\|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE
    )
    defaults = {name.upper(): str(field.default or "") for name, field in Settings.model_fields.items()}
    assert dict(rows) == defaults


def test_the_example_in_the_readme_runs(start_offpath, tmp_path):
    readme = PAGES[0].read_text()
    (tmp_path / "tools.py").write_text(re.search(r"`tools.py`:\n\n```python\n(.*?)```", readme, re.DOTALL)[1])
    command = shlex.split(re.search(r"^offpath call .*", readme, re.MULTILINE)[0], comments=True)
    assert subprocess.check_output([sys.executable, "-m", *command], cwd=tmp_path, text=True) == '"shipped"\n'

    bot, request = start_offpath(tmp_path / "tools.py"), json.loads(re.search(r"/v1/turns -d '(.*)'", readme)[1])
    replies = Ask(("find_order", {"order_id": 4821})), lambda step: Say(json.dumps(step.results))
    assert json.loads(bot.turn(request["message"], *replies, vars=request["vars"]).answer) == [{"output": "shipped"}]
    assert "no such order" in bot.turn(request["message"], *replies, vars={"user_id": "u8"}).answer


def test_the_receiver_in_the_docs_takes_a_webhook(cluster, name):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/webhooks.md").read_text(), re.DOTALL)
    (cluster.folder / f"{name}.py").write_text(code)
    [secret], port = cluster.api.read("/v1/webhook-secret")["secrets"], unused_port()
    command = [sys.executable, "-m", "uvicorn", f"{name}:app", "--port", str(port)]
    receiver, url = cluster.spawn("receiver", command, {"WEBHOOK_SECRET": secret}), f"http://127.0.0.1:{port}/hook"

    def refuses_the_unsigned():
        with suppress(httpx2.TransportError):
            return cluster.api.post(url).status_code == 401

    wait_until(refuses_the_unsigned)
    cluster.api.send_turn(cluster.script(Say("Shipped."))[0], conversation_id=name, webhook_url=url)
    wait_until(lambda: f"{name} Shipped." in receiver.log)
    receiver.kill()


def test_the_trace_of_a_turn_names_real_functions():
    named = re.findall(r"`(?:\w+\.)?(\w+)`\s+in `([\w/]+\.(?:py|lua))`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 10
    for function, path in named:
        source = (ROOT / ("offpath/store/lua" if path.endswith(".lua") else "") / path).read_text()
        assert re.search(rf"(def|function) (\w+\.)?{function}\(", source), (function, path)
