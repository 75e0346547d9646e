import asyncio
import base64

from offpath.store import Store
from offpath.testing import Ask, Say


def test_large_work_is_claimed_a_little_at_a_time_and_in_order(start_cluster):
    cluster = start_cluster(workers=0)
    photo = {"mime_type": "image/png", "data": base64.b64encode(bytes(4_000_000)).decode()}
    turns = [cluster.api.send_turn([{"text": cluster.script(Say("Seen."))[0]}, photo]) for _ in range(5)]
    ids = [turn["id"] for turn in turns]
    cluster.store.delete("offpath:queue:steps")  # As a worker's pop does.

    async def claim():
        store = await Store.open(cluster.redis_url, {})
        claims = await store.work.claim("worker", 1, "steps", ids, 400_000)
        await store.work.retire("worker")
        await store.close()
        return [claim["id"] for claim in claims]

    assert asyncio.run(claim()) == ids[:2]
    next_up = cluster.store.lrange("offpath:queue:steps", -3, -1)[::-1]
    assert all(turn_id in message for turn_id, message in zip(ids[2:], next_up, strict=True))
    cluster.add_worker()
    assert [cluster.api.ended(turn)["answer"] for turn in turns] == ["Seen."] * 5


def test_large_reads_asked_for_together_take_several_round_trips(cluster):
    turn = cluster.api.run_turn(cluster.script(Ask(("make_text", {"size": 3_000_000})), Say("Done."))[0])

    async def read():
        store, sizes = await Store.open(cluster.redis_url, {}), []
        commit = store.channel._commit

        async def counted(*group):
            answers = await commit(*group)
            sizes.append(len(answers))
            return answers

        store.channel._commit = counted
        texts = await asyncio.gather(*(store.turns.read("default", turn["id"]) for _ in range(7)))
        await store.close()
        return sizes, {len(text) > 3_000_000 for text in texts}

    assert asyncio.run(read()) == ([3, 3, 1], {True})


def test_a_link_does_not_fetch_the_results_that_it_may_not_show(cluster, api):
    turn = api.run_turn(cluster.script(Ask(("make_text", {"size": 3_000_000})), Say("Done."))[0])
    links, before = turn["links"], cluster.store.info("stats")["total_net_output_bytes"]
    replies = [api.get(links["self"]), api.get(links["self"] + "&wait=1"), api.post(links["cancel"])]
    assert [reply.json()["answer"] for reply in replies] == ["Done."] * 3
    assert list(api.events(links["events"]))[-1].type == "end"
    assert cluster.store.info("stats")["total_net_output_bytes"] - before < 1_000_000


def test_a_body_of_too_many_values_is_refused_but_marks_in_text_do_not_count(api):
    def code(body):
        return api.post("/v1/calls/call_0/result", json=body).json()["code"]

    assert code({"result": [0] * 250_001}) == "body_too_large"
    assert code({"result": [0] * 249_000}) == "not_found"
    assert code({"result": ["\\", '",[{' * 250_000]}) == "not_found"
    assert "2,000 unknown" in api.post("/v1/calls/call_0/deny", json=dict.fromkeys(range(2000))).json()["detail"]


def test_large_client_tools_are_checked_and_offered(cluster, api):
    schema = {"type": "object", "properties": {"on": {"type": "boolean", "description": "x" * 9000}}}
    message, script = cluster.script(Say("Done."))
    assert api.run_turn(message, client_tools=[{"name": "torch", "parameters": schema}])["answer"] == "Done."
    assert "torch" in script.requests[0].tools
    bad = {"message": "Hi", "client_tools": [{"name": "torch", "parameters": schema | {"required": 1}}]}
    assert api.post("/v1/turns", json=bad).status_code == 422
