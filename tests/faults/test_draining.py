import signal

import psutil

from offpath.testing import Say
from tests.chaos.checker import celery_event_text
from tests.harness import wait_until

from .support import outcomes, start_calls, wait_for_readiness


def test_sigterm_lets_running_calls_finish_and_the_grace_period_bounds_it(start_cluster):
    cluster = start_cluster()
    api, old = cluster.api, cluster.workers[0]
    [old_name] = cluster.store.zrange("offpath:workers", 0, -1)
    running = start_calls(cluster, ("hold", {"gate": "drain"}), ("hold_thread", {"gate": "drain"}))
    events = cluster.store.pubsub(ignore_subscribe_messages=True)
    events.psubscribe("*celeryev*")

    old.signal(signal.SIGTERM)

    assert wait_for_readiness(api, 503)["code"] == "no_worker"
    wait_until(lambda: "after calls that cannot be run again: 1 of hold, 1 of hold_thread" in old.log)
    for child in psutil.Process(old.pid).children():  # As systemd does.
        child.terminate()
    message, script = cluster.script(Say("From the new worker."))
    waiting = api.send_turn(message)
    beat = cluster.store.zscore("offpath:workers", old_name)
    wait_until(lambda: cluster.store.zscore("offpath:workers", old_name) > beat, "another heartbeat")
    assert not script.requests

    new = cluster.add_worker(env={"OFFPATH_SHUTDOWN_GRACE": "0.2"})
    assert api.ended(waiting)["answer"] == "From the new worker."
    assert wait_for_readiness(api, 200)["workers"] == 1
    cluster.open_gate("drain")
    assert old.wait() == 0
    assert outcomes(api.ended(running)) == [("succeeded", 1), ("succeeded", 1)]
    assert '"level": "error"' not in old.log
    assert cluster.store.zscore("offpath:workers", old_name) is None

    def flower_is_told():
        text = celery_event_text(event["data"]) if (event := events.get_message()) else ""
        return f'"task-succeeded","uuid":"{running["calls"][0]["id"]}"' in text

    wait_until(flower_is_told)
    events.close()

    too_slow = start_calls(cluster, ("hold", {"gate": "never"}), ("hold_idempotent", {"gate": "never"}))
    wait_until(lambda: len(cluster.ledger("never")) == 2)
    assert new.stop() == 0
    # No worker is left to sweep, so the one that stopped has handed these back itself.
    assert outcomes(api.read(f"/v1/turns/{too_slow['id']}")) == [("interrupted", 1), ("queued", 1)]


def test_by_default_only_work_that_can_run_again_is_cut_short_and_a_second_signal_ends_the_rest(start_cluster):
    cluster = start_cluster()
    worker = cluster.workers[0]
    turn = start_calls(
        cluster, *[("hold", {"gate": gate}) for gate in ("slow", "never")], ("hold_idempotent", {"gate": "again"})
    )
    wait_until(lambda: all(map(cluster.ledger, ("slow", "never", "again"))))

    worker.signal(signal.SIGTERM)

    cluster.api.calls_reach(turn, "running", "running", "queued")
    cluster.open_gate("slow")
    cluster.api.calls_reach(turn, "succeeded", "running", "queued")
    assert worker.stop() == 0
    cluster.api.calls_reach(turn, "succeeded", "interrupted", "queued")
