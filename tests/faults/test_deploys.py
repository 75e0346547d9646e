from pathlib import Path

import pytest

from tests.harness import wait_until
from tests.processes.support import batch_results, send_batch

from .support import hasten_recovery, outcomes, send_calls

NEW = {"RELEASE": "new"}


@pytest.fixture
def old(start_cluster):
    """The old release, with no worker for its calls yet."""
    return start_cluster(tools=[Path(__file__).with_name("deployed_tools.py")])


def errors(turn):
    return [(call["status"], call["error"] and call["error"]["code"]) for call in turn["calls"]]


def test_queued_calls_obey_the_flags_and_hooks_of_the_code_that_runs_them(old, receiver):
    api = old.api
    batch = send_batch(old, "send", [{"order": 1}, {"order": 2}])
    asking = api.calls_reach(send_calls(old, ("send", {"order": 3}), webhook_url=receiver.url), "queued")
    others = api.calls_reach(send_calls(old, ("export", {}), ("delete_account", {}), ("render", {})), *["queued"] * 3)

    old.add_worker("--queues", "calls", env=NEW)

    assert errors(api.ended(others)) == [("rejected", "unknown_tool"), ("rejected", "refused"), ("succeeded", None)]
    [call] = receiver.wait_for("turn.needs_input").json["data"]["calls"]
    assert (call["status"], call["attempts"]) == ("needs_approval", 0)
    assert call["arguments"] == {"order": 3, "express": False}
    wait_until(lambda: api.read(f"/v1/batches/{batch['id']}")["counts"]["needs_approval"] == 2)
    assert old.ledger("sent") == []

    api.post(f"/v1/calls/{call['id']}/approve")
    assert outcomes(api.ended(asking)) == [("succeeded", 1)]
    for row, verdict in enumerate(("approve", "deny")):
        api.post(f"/v1/calls/call{batch['id'].removeprefix('batch')}_{row}/{verdict}")
    assert [row["status"] for row in batch_results(old, batch)] == ["succeeded", "rejected"]
    assert old.ledger("sent") == ["3", "1"]


@pytest.mark.parametrize("releases", [({}, NEW), (NEW, {})], ids=["old then new", "new then old"])
def test_a_call_starts_once_if_either_release_says_that_it_is_not_idempotent(old, releases):
    batch = send_batch(old, "charge", [{"gate": "charge"}])
    old.workers[0].kill()
    first = old.add_worker("--queues", "calls", env=releases[0], wait=False)
    wait_until(lambda: old.ledger("charge"))

    first.kill()
    recovered = hasten_recovery(old)
    old.add_worker("--queues", "calls", env=releases[1], wait=False)
    wait_until(recovered)

    assert [row["status"] for row in batch_results(old, batch)] == ["interrupted"]
    assert old.ledger("charge") == ["start"]


def test_a_call_that_is_no_longer_idempotent_is_not_repeated_after_a_worker_has_given_it_back(old):
    first = old.add_worker("--queues", "calls")
    batch = send_batch(old, "charge", [{"gate": "charge"}])
    wait_until(lambda: old.ledger("charge"))
    new = old.add_worker("--queues", "calls", env=NEW)
    old.open_gate("database-down")

    first.kill()
    wait_until(lambda: "@lifespan pool failed" in new.log)
    old.open_gate("charge")
    (old.folder / "gate-database-down").unlink()

    assert [row["status"] for row in batch_results(old, batch)] == ["interrupted"]
    assert old.ledger("charge") == ["start"]


def test_what_was_approved_is_what_runs(old):
    api = old.api
    turn = send_calls(
        old, ("tip", {"order": 1}), ("tip", {"order": 2}), ("refund", {"order": 1}), ("close_account", {})
    )
    turn = api.calls_reach(turn, *["needs_approval"] * 4)
    tip, edited, refund, closing = turn["calls"]
    assert (tip["arguments"], refund["arguments"]) == ({"order": 1, "euros": 5}, {"order": 1})
    batch = send_batch(old, "refund", [{"order": 2}])
    for call_id in (tip["id"], refund["id"], f"call{batch['id'].removeprefix('batch')}_0"):
        assert api.post(f"/v1/calls/{call_id}/approve").status_code == 200
    shown = api.post(f"/v1/calls/{edited['id']}/approve", json={"arguments": {"order": 3}}).json()
    assert shown["arguments"] == {"order": 3, "euros": 5}
    assert api.post(turn["links"]["call"].format(call_id=closing["id"], action="approve")).status_code == 200

    old.add_worker("--queues", "calls", env=NEW)

    turn = api.ended(turn)
    assert [call["result"] for call in turn["calls"][:2]] == [5, 5]
    assert errors(turn)[2:] == [("rejected", "approval_outdated")] * 2
    assert batch_results(old, batch)[0]["error"]["code"] == "approval_outdated"
    assert old.ledger("refunded") == []


def test_a_call_waits_for_a_worker_that_has_its_tool_and_fails_if_none_comes(old):
    old.add_worker("--queues", "calls")
    old.api = old.add_api(env=NEW)
    batch = send_batch(old, "added", [{}] * 20)
    wait_until(lambda: old.store.zscore("offpath:offered", "added"), "the old worker to decline a call")

    new = old.add_worker("--queues", "calls", env=NEW)

    assert [(row["result"], row["attempts"]) for row in batch_results(old, batch)] == [("new", 1)] * 20

    new.stop()
    old.store.zincrby("offpath:offered", -60_000, "added")
    [row] = batch_results(old, send_batch(old, "added", [{}]))
    assert (row["status"], row["error"]["code"], row["attempts"]) == ("failed", "unknown_tool", 0)
