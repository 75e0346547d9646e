from offpath.testing import Say
from tests.chaos.checker import leaked_keys
from tests.harness import Receiver, wait_until

from .support import send_calls, start_calls

HOUR = 3600


def test_records_expire_from_their_last_activity_and_never_while_unfinished(start_cluster):
    cluster = start_cluster(conversation_retention=HOUR, batch_retention=3 * HOUR)
    api, store = cluster.api, cluster.store

    def exists(path):
        return {200: True, 404: False}[api.get(f"/v1/{path}").status_code]

    def chat(conversation, **fields):
        return api.run_turn(cluster.script(Say("Yes."))[0], conversation_id=conversation, **fields)

    def send_batch(tool, **arguments):
        return (
            "batches/" + api.post("/v1/batches", json={"calls": [{"tool": tool, "arguments": arguments}]}).json()["id"]
        )

    def let_pass(hours):
        for idle in ("offpath:idle:conversation", "offpath:idle:batch"):
            for record in store.zrange(idle, 0, -1):
                store.zadd(idle, {record: -hours * HOUR * 1000}, xx=True, incr=True)

    quiet = chat("quiet", headers={"Idempotency-Key": "k"})
    for conversation in ("active", "running", "asking"):
        chat(conversation)
    running = start_calls(cluster, ("hold", {"gate": "end"}), conversation_id="running")
    asking = send_calls(cluster, ("pay", {"name": "pay", "amount": 1}), conversation_id="asking")
    asking = api.calls_reach(asking, "needs_approval")
    ended_batch, running_batch = send_batch("echo"), send_batch("hold", gate="end")
    wait_until(lambda: api.read(f"/v1/{ended_batch}")["status"] == "completed")
    with Receiver(lambda hook: (503, {"Retry-After": "3600"})) as receiver:
        undelivered = chat("undelivered", webhook_url=receiver.url)
        wait_until(lambda: api.read("/v1/deliveries")["items"][0]["attempts"])
        unfinished = ["conversations/running", "conversations/asking", "conversations/undelivered", running_batch]

        let_pass(0.75)
        chat("active")
        let_pass(0.75)
        wait_until(lambda: not exists("conversations/quiet"))
        assert not exists(f"turns/{quiet['id']}")
        assert all(map(exists, ["conversations/active", ended_batch, *unfinished]))

        let_pass(100)
        wait_until(lambda: not exists("conversations/active") and not exists(ended_batch))
        assert all(map(exists, unfinished))

        receiver.reply = lambda hook: 204
        [delivery] = api.read("/v1/deliveries", subject_id=undelivered["id"])["items"]
        api.post(f"/v1/deliveries/{delivery['id']}/retry")
        api.post(f"/v1/calls/{asking['calls'][0]['id']}/approve")
        cluster.open_gate("end")
        assert {api.ended(turn)["status"] for turn in (running, asking)} == {"completed"}
        wait_until(lambda: let_pass(100) or not leaked_keys(store), "every record to expire")
