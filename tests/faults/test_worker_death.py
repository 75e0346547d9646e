import asyncio
import json
import threading

from offpath.store import Store
from offpath.testing import Say
from tests.chaos.checker import held_slots
from tests.harness import Receiver, wait_until

from .support import hasten_recovery, outcomes, send_calls, start_calls


def test_another_worker_takes_over_all_that_a_killed_one_held(start_cluster):
    cluster = start_cluster()
    api, never = cluster.api, threading.Event()
    calls = start_calls(
        cluster, ("hold_idempotent", {"gate": "again"}), ("hold", {"gate": "once"}), ("hold_thread", {"gate": "thread"})
    )
    limited = send_calls(cluster, *[("hold_two_at_once", {"gate": f"limited{n}"}) for n in range(5)])
    api.calls_reach(limited, "running", "running", "queued", "queued", "queued")
    message, script = cluster.script(Say("Lost.", hold=never), Say("Asked again."))
    step = api.send_turn(message)
    with Receiver(lambda hook: (len(receiver.hooks) > 1 or never.wait()) and 204) as receiver:
        api.send_turn(cluster.script(Say("Sent twice."))[0], webhook_url=receiver.url)
        wait_until(lambda: script.requests and receiver.hooks and all(map(cluster.ledger, ("again", "once", "thread"))))

        cluster.workers[0].kill()
        lease_ended = hasten_recovery(cluster)
        cluster.add_worker(wait=False)

        assert api.ended(step)["answer"] == "Asked again."
        wait_until(lambda: len(receiver.hooks) == 2)
        never.set()
    assert receiver.hooks[0].headers["webhook-id"] == receiver.hooks[1].headers["webhook-id"]

    cluster.open_gate("again")
    api.calls_reach(calls, "succeeded", "running", "running")  # These two cannot be run again, so they have a lease.
    wait_until(lease_ended)
    calls = api.ended(calls)
    assert outcomes(calls) == [("succeeded", 2), ("interrupted", 1), ("interrupted", 1)]
    assert [cluster.ledger(gate) for gate in ("again", "once", "thread")] == [
        ["start", "start", "end"],
        ["start"],
        ["start"],
    ]
    assert "outcome is unknown" in json.loads(calls["answer"])[1]["error"]["message"]

    api.calls_reach(limited, "interrupted", "interrupted", "running", "running", "queued")
    for n in range(5):
        cluster.open_gate(f"limited{n}")
    assert outcomes(api.ended(limited)) == [("interrupted", 1)] * 2 + [("succeeded", 1)] * 3
    wait_until(lambda: not held_slots(cluster.store))


def test_a_call_is_given_up_after_five_deaths_even_in_isolation(stack):
    """The test plays the worker, on a queue that the real one does not serve."""
    batch = stack.api.post("/v1/batches", json={"calls": [{"tool": "idle_on_spare", "arguments": {}}]}).json()
    call_id = f"call{batch['id'].removeprefix('batch')}_0"

    async def die_with_it():
        store, isolated = Store(stack.redis_url), []
        for attempt in range(10):
            for runs_in in ("async", "process"):
                for claim in await store.work.claim("doomed", attempt, f"batch.spare.{runs_in}", [call_id], 1):
                    isolated.append(claim["queue"].endswith("process"))
                    await store.work.abandon("doomed", claim["ticket"], "died")
        await store.work.retire("doomed")
        await store.close()
        return isolated

    assert asyncio.run(die_with_it()) == [False, False, True, True, True]
    row = stack.api.read(f"/v1/batches/{batch['id']}/results")
    assert (row["status"], row["error"]["code"]) == ("interrupted", "worker_lost")
