import threading

from standardwebhooks import Webhook

from offpath.testing import Ask, Say
from tests.harness import wait_until
from tests.harness.cluster import WEBHOOK_SECRET


def test_three_calls_finish_out_of_order_and_a_second_round_leads_to_a_signed_answer(cluster, api, receiver, name):
    gates = [f"{name}-{n}" for n in range(3)]
    message, script = cluster.script(
        Ask(("hold", {"gate": gates[0]}), ("hold_thread", {"gate": gates[1]}), ("hold", {"gate": gates[2]})),
        Ask(("add", {"a": 2, "b": 3})),
        lambda request: Say(f"The sum is {request.results[0]['output']}."),
    )
    turn = api.send_turn(message, webhook_url=receiver.url, metadata={"chat": 7})

    api.calls_reach(turn, "running", "running", "running")
    cluster.open_gate(gates[2])
    api.calls_reach(turn, "running", "running", "succeeded")
    cluster.open_gate(gates[0])
    api.calls_reach(turn, "succeeded", "running", "succeeded")
    cluster.open_gate(gates[1])

    hook = receiver.wait_for("turn.completed")
    data = Webhook(WEBHOOK_SECRET).verify(hook.body, hook.headers)["data"]
    assert (data["id"], data["answer"], data["metadata"]) == (turn["id"], "The sum is 5.", {"chat": 7})
    assert script.requests[1].results == [{"output": gate} for gate in gates]
    assert [(call["name"], call["step"], call["attempts"]) for call in data["calls"]] == [
        ("hold", 1, 1),
        ("hold_thread", 1, 1),
        ("hold", 1, 1),
        ("add", 2, 1),
    ]
    usage = data["usage"]
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"] > 0


def test_a_turn_is_accepted_before_the_model_answers(cluster, api):
    release = threading.Event()
    message, script = cluster.script(Say("Hello.", hold=release))

    turn = api.send_turn(message)
    wait_until(lambda: script.requests)

    assert (turn["status"], turn["status_text"], turn["answer"]) == ("looking_it_up", "Looking it up…", None)
    assert api.read(f"/v1/turns/{turn['id']}", wait=0.05)["status"] == "looking_it_up"
    release.set()
    assert api.read(f"/v1/turns/{turn['id']}", wait=30)["answer"] == "Hello."
