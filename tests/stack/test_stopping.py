import signal

from offpath.testing import Ask, Say
from tests.harness import wait_until
from tests.harness.cluster import TOOLS

from .support import READY, Up, answers


def test_no_way_of_stopping_leaves_a_process_or_loses_data(tmp_path, model):
    """One story, since each start takes seconds: Ctrl-C, then Ctrl-C twice, then SIGKILL."""

    def start():
        return Up(tmp_path, "--tools", TOOLS, "--no-flower", env=model.env() | {"TEST_FOLDER": str(tmp_path)})

    def hold(up, gate):
        model.script(gate, Ask(("hold", {"gate": gate})), Say(f"After {gate}."))
        turn = up.api.calls_reach(up.api.send_turn(gate), "running")
        wait_until((tmp_path / f"ledger-{gate}").exists)
        return turn

    with start() as up:
        up.wait_for(READY)
        secrets, drained = up.api.read("/v1/webhook-secret"), hold(up, "first")
        assert len(up.left_behind()) >= 7  # With Redis, the API, the worker, the janitor, a tool process and its guard.
        up.signal(signal.SIGINT)
        wait_until(lambda: not answers(f"{up.url}/healthz"), "the API to stop")
        (tmp_path / "gate-first").touch()
        assert (up.wait(), up.left_behind()) == (0, [])
        assert "Traceback" not in up.log

    with start() as up:
        up.wait_for(READY)
        assert up.api.read("/v1/webhook-secret") == secrets
        drained = up.api.ended(drained)
        assert (drained["calls"][0]["status"], drained["answer"]) == ("succeeded", "After first.")
        cut_short = hold(up, "second")
        up.signal(signal.SIGINT)
        up.wait_for("Stopping.")
        up.signal(signal.SIGINT)
        assert (up.wait(), up.left_behind()) == (0, [])
        assert (tmp_path / "ledger-second").read_text() == "start\n"

    with start() as up:
        up.wait_for(READY)
        assert up.api.read(f"/v1/turns/{cut_short['id']}")["message"] == "second"
        hold(up, "third")
        up.signal(signal.SIGKILL)
        wait_until(lambda: not up.left_behind(), "every process to end", timeout=20)
