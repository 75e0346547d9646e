from offpath.testing import Ask, Say
from tests.harness import wait_until

from .steps import batch_when, control, counts, counts_reach, ended, path, results, start


def test_a_pause_lets_running_calls_finish_and_starts_no_more(cluster, api, name):
    batch = start(api, "hold_two_at_once", [{"gate": name}] * 30)
    counts_reach(api, batch, running=1, queued=29)  # The other slot is kept for chat.
    assert [row["status"] for row in results(api, batch)] == ["running"] + ["queued"] * 29
    assert control(api, batch, "pause")["pause_reason"] == "requested"
    cluster.open_gate(name)
    counts_reach(api, batch, succeeded=1, queued=29)
    ended(api, start(api, "hold_two_at_once", [{"gate": name}]))
    assert cluster.ledger(name).count("start") == 2
    assert batch["id"] in [item["id"] for item in api.read("/v1/batches", status="paused")["items"]]
    control(api, batch, "resume")
    assert counts(ended(api, batch)) == {"succeeded": 30}
    assert cluster.ledger(name).count("start") == 31


def test_cancelling_stops_running_code_and_ends_every_row(cluster, api, name, receiver):
    batch = start(api, "hold_two_at_once", [{"gate": name}] * 500, webhook_url=receiver.url)
    wait_until(lambda: cluster.ledger(name))
    cancelled = control(api, batch, "cancel")
    assert (cancelled["status"], counts(cancelled)) == ("cancelled", {"cancelled": 500})
    assert [row["error"]["code"] for row in results(api, batch, status="cancelled")] == ["cancelled"] * 500
    wait_until(lambda: cluster.ledger(name) == ["start", "cancelled"])
    receiver.wait_for("batch.cancelled")
    assert [api.post(path(batch, action)).status_code for action in ("cancel", "resume", "retry")] == [200, 409, 409]


def test_deleting_a_running_batch_leaves_nothing(cluster, api, name):
    batch = start(api, "hold", [{"gate": name}] * 300, headers={"Idempotency-Key": name}, concurrency=300)
    wait_until(lambda: cluster.ledger(name).count("start") == 300)  # A call that is only claimed would note nothing.
    assert api.delete(path(batch)).status_code == 204
    assert [api.get(path(batch, *rest)).status_code for rest in ((), ("results",))] == [404, 404]
    assert cluster.store.keys(f"*{batch['id'].removeprefix('batch')}*") == []
    wait_until(lambda: cluster.ledger(name).count("cancelled") == 300)
    assert start(api, "echo", [{}], headers={"Idempotency-Key": name})["id"] != batch["id"]


def test_an_outage_pauses_the_batch_before_it_burns_the_list(api, receiver):
    rows = [{"how": "tool_error", "text": "vendor down"}] * 2000
    batch = start(api, "fail", rows, max_failures=5, webhook_url=receiver.url)
    assert receiver.wait_for("batch.paused").json["data"]["pause_reason"] == "max_failures"
    paused = batch_when(api, batch, lambda batch: not batch["counts"]["running"])
    failed = paused["counts"]["failed"]
    assert 5 <= failed < 105
    assert paused["causes"] == [{"status": "failed", "count": failed, "code": "tool_error", "message": "vendor down"}]
    control(api, batch, "resume")
    wait_until(lambda: len(receiver.of_type("batch.paused")) == 2)
    assert api.read(path(batch))["counts"]["failed"] >= failed + 5
    api.delete(path(batch))


def test_a_retry_makes_new_calls_for_failed_rows_only(cluster, api, name, receiver):
    rows = [{"name": name, "failures": failures} for failures in (0, 1, 0, 1)]
    batch = start(api, "flaky_once_only", rows, webhook_url=receiver.url)
    ended(api, batch)
    before = results(api, batch)
    assert control(api, batch, "retry")["run"] == 2
    wait_until(lambda: len(receiver.of_type("batch.completed")) == 2)
    assert [old["id"] == new["id"] for old, new in zip(before, results(api, batch), strict=True)] == [True, False] * 2
    assert len(cluster.ledger(name)) == len(set(cluster.ledger(name))) == 6
    assert [cause["count"] for cause in api.read(path(batch))["causes"]] == [2]


def test_interrupted_rows_run_again_only_when_asked(cluster, api, name):
    batch = ended(api, start(api, "hold_briefly", [{"gate": name}]))
    cluster.open_gate(name)
    assert counts(control(api, batch, "retry")) == {"interrupted": 1}
    assert control(api, batch, "retry", interrupted=True)["run"] == 2
    assert counts(ended(api, batch)) == {"succeeded": 1}


def test_a_running_batch_gives_its_rate_and_time_left(cluster, api, name):
    cluster.open_gate(name)
    batch = start(api, "hold", [{"gate": name}, {"gate": name}, {"gate": f"{name}-shut"}])
    running = counts_reach(api, batch, succeeded=2, running=1)
    assert abs(running["seconds_left"] - 1 / running["per_second"]) < 0.1
    api.delete(path(batch))


def test_chat_gets_a_shared_tool_while_a_batch_waits_for_it(cluster, api, name):
    batch = start(api, "hold_two_at_once", [{"gate": f"{name}-shut"}] * 50)
    counts_reach(api, batch, running=1, queued=49)
    cluster.open_gate(name)
    message, _ = cluster.script(Ask(("hold_two_at_once", {"gate": name})), Say("Done."))
    assert api.run_turn(message)["calls"][0]["status"] == "succeeded"
    api.delete(path(batch))
