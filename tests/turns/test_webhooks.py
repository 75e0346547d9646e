import pytest
from standardwebhooks import Webhook

from offpath.testing import Ask, Fail, Say
from tests.harness import wait_until
from tests.harness.cluster import WEBHOOK_SECRET


def delivery_when(api, turn, condition):
    def check():
        found = api.read("/v1/deliveries", subject_id=turn["id"])["items"]
        return found and condition(found[0]) and found[0]

    return wait_until(check, "the delivery")


@pytest.mark.parametrize("ending", ["completed", "failed", "cancelled"])
def test_every_ending_is_sent(cluster, api, receiver, name, ending):
    reply = {"completed": Say("Hi."), "failed": Fail(401), "cancelled": Ask(("hold", {"gate": name}))}[ending]
    turn = api.send_turn(cluster.script(reply)[0], webhook_url=receiver.url)
    if ending == "cancelled":
        api.post(api.calls_reach(turn, "running")["links"]["cancel"])

    hook = receiver.wait_for(f"turn.{ending}")
    event = Webhook(WEBHOOK_SECRET).verify(hook.body, hook.headers)
    assert list(event) == ["type", "timestamp", "data"]
    assert event["data"] | {"links": None} == api.ended(turn) | {"links": None}
    assert api.read(event["data"]["links"]["self"])["status"] == ending
    assert len(receiver.hooks) == 1


def test_progress_is_sent_when_asked_for_and_does_not_silence_the_answer(cluster, api, receiver, name):
    message, _ = cluster.script(Ask(("hold_with_status", {"gate": name})), Say("Done."))
    api.send_turn(message, webhook_url=receiver.url, webhook_events=["turn.progress"])
    assert receiver.wait_for("turn.progress").json["data"]["status_text"] == f"Waiting at {name}…"
    cluster.open_gate(name)
    receiver.wait_for("turn.completed")


def test_a_list_that_names_an_ending_is_exact(cluster, api, receiver):
    turn = api.run_turn(cluster.script(Say("Hi."))[0], webhook_url=receiver.url, webhook_events=["turn.failed"])
    assert api.read("/v1/deliveries", subject_id=turn["id"])["items"] == []


def test_a_delivery_is_retried_under_one_id(cluster, api, receiver):
    receiver.reply = lambda _: 500 if len(receiver.hooks) == 1 else 200
    turn = api.send_turn(cluster.script(Say("Hi."))[0], webhook_url=receiver.url)

    delivery = delivery_when(api, turn, lambda delivery: delivery["status"] == "delivered")
    first, second = delivery["attempts"]
    assert (first["http_status"], second["http_status"]) == (500, 200)
    assert second["at"] - first["at"] >= 5
    assert [hook.headers["webhook-id"] for hook in receiver.hooks] == [delivery["id"]] * 2


def test_retry_after_is_honoured_and_a_person_can_overrule_it(cluster, api, receiver):
    receiver.reply = lambda _: (429, {"Retry-After": "1000"}) if len(receiver.hooks) == 1 else 200
    turn = api.send_turn(cluster.script(Say("Hi."))[0], webhook_url=receiver.url)
    delivery = delivery_when(api, turn, lambda delivery: delivery["attempts"])
    assert delivery["next_attempt_at"] - delivery["attempts"][0]["at"] >= 1000

    assert api.post(f"/v1/deliveries/{delivery['id']}/retry").status_code == 200
    delivery_when(api, turn, lambda delivery: delivery["status"] == "delivered")
    assert api.post(f"/v1/deliveries/{delivery['id']}/retry").json()["code"] == "already_delivered"


def test_gone_stops_a_delivery_until_it_is_retried_by_hand(cluster, api, receiver):
    receiver.reply = lambda _: 410
    turn = api.send_turn(cluster.script(Say("Hi."))[0], webhook_url=receiver.url)
    delivery = delivery_when(api, turn, lambda delivery: delivery["status"] == "failed")
    assert delivery in api.read("/v1/deliveries", status="failed")["items"]

    receiver.reply = lambda _: 200
    api.post(f"/v1/deliveries/{delivery['id']}/retry")
    delivery_when(api, turn, lambda delivery: delivery["status"] == "delivered")
    assert receiver.hooks[1].json["data"]["answer"] == "Hi."
