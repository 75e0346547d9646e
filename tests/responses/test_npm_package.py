import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from offpath.testing import Ask, Say
from tests.harness.cluster import WEBHOOK_SECRET

from .support import LOCATE

PACKAGE = "openai@~7.83.0"

pytestmark = pytest.mark.needs("node", "npm")


def run(folder, *argv):
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_npm_package_is_a_client(cluster, client, receiver, tmp_path, name):
    run(tmp_path, "npm", "install", "--prefix=.", "--prefer-offline", "--no-audit", "--ignore-scripts", PACKAGE)
    program = shutil.copy(Path(__file__).with_name("npm_client.mjs"), tmp_path)
    cluster.open_gate(name)
    client.responses.create(input=cluster.script(Say("Hooked."))[0], extra_body={"webhook_url": receiver.url})
    hook = receiver.wait_for("response.completed")
    streamed, _ = cluster.script(
        Ask(("locate", {"who": "Ada"}), text="Asking."),
        Ask(("hold_with_status", {"gate": name}), text="Let me look."),
        Say("Wrong start", chunks=3, break_after=1),
        Say("In Oslo.", chunks=3),
        Say("Yes."),
    )
    given = {
        "url": f"{cluster.url}/v1",
        "secret": WEBHOOK_SECRET,
        "tool": LOCATE,
        "hook": {"body": hook.body.decode(), "headers": hook.headers},
        "background": cluster.script(Say("Never.", hold=threading.Event()))[0],
        "streamed": streamed,
    }

    assert json.loads(run(tmp_path, "node", program, json.dumps(given))) == {
        "cancelled": ["in_progress", "cancelled"],
        "cancelledStream": "cancelled",
        "calls": [{"who": "Ada"}],
        "answer": ["In Oslo.", "In Oslo."],
        "skippedOnResume": [0, 1, 2, 3],
        "next": "Yes.",
        "webhook": ["response.completed", "Hooked."],
        "refusal": ["top_p", "400 top_p: Offpath cannot honour this parameter, so leave it out"],
    }
