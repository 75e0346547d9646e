"""Follows docs/django.md, and runs the hook of docs/celery.md."""

import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from offpath.testing import Ask, Say
from tests.harness import Cluster, wait_until

from .support import kombu_url, start_their_worker

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/django.md").read_text()
POST_AS_CUSTOMER = re.search(r"manage.py shell -v0 -c '(.*?)'", GUIDE, re.DOTALL)[1]


def test_the_shop_gains_an_assistant_by_following_the_guide(tmp_path):
    shutil.copytree(ROOT / "examples/shop", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.sqlite3"))
    written = re.findall(r"^`(shop/\w+\.py)`:\n\n```python\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)
    assert [(name, (tmp_path / name).read_text()) for name in ("shop/assistant.py", "shop/urls.py")] == written
    env = {
        "DJANGO_SETTINGS_MODULE": re.search(r"export DJANGO_SETTINGS_MODULE=(.*)", GUIDE)[1],
        "SHOP_REDIS_URL": kombu_url(tmp_path, 1),
    }

    with Cluster(tmp_path, ["shop.assistant"], env=env) as stack:

        def run(*command):
            variables = stack.env | {"OFFPATH_URL": stack.url, "no_proxy": "*"}
            return subprocess.check_output([sys.executable, *command], cwd=tmp_path, env=variables, text=True)

        run("manage.py", "migrate")
        worker = start_their_worker(stack, *re.search(r"celery -A (\w+) worker --queues (.*)", GUIDE).groups())
        listed, sent = (json.loads(run("-m", *shlex.split(line))) for line in re.findall(r"offpath call .*", GUIDE))
        assert ([order["item"] for order in listed], sent) == (["Teapot", "Samovar"], "sent")

        calls = [("send_invoice", {"order_id": 2}), *[("cancel_order", {"order_id": n}) for n in (1, 2, 3)]]
        message, _ = stack.script(Ask(*calls), Say("Done."))
        link = run(
            "manage.py", "shell", "-v0", "-c", POST_AS_CUSTOMER.replace('"Cancel my samovar"', repr(message))
        ).strip()
        turn = stack.api.calls_reach(stack.api.read(link), "succeeded", "succeeded", "needs_approval", "rejected")
        stack.api.post(f"/v1/calls/{turn['calls'][2]['id']}/approve")

        assert stack.api.ended(turn)["answer"] == "Done."
        wait_until(lambda: "Subject: Invoice 2" in worker.log)
        with closing(sqlite3.connect(tmp_path / "db.sqlite3")) as database:
            wait_until(lambda: database.execute("SELECT status FROM shop_order").fetchall() == [("restocked",)] * 2)


def test_the_sqlalchemy_hook_commits_the_tools_work(tmp_path):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/celery.md").read_text(), re.DOTALL)[-1]
    (tmp_path / "notes.py").write_text(code)
    command = [sys.executable, "-m", "offpath", "call", "add_note", '{"note": "Tea"}', "--tools", "notes.py"]
    with closing(sqlite3.connect(tmp_path / "notes.db")) as database:
        database.execute("CREATE TABLE notes (note)")

        subprocess.run(command, cwd=tmp_path, env=os.environ | {"DATABASE_URL": "sqlite:///notes.db"}, check=True)

        assert database.execute("SELECT * FROM notes").fetchall() == [("Tea",)]
