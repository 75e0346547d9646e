from prometheus_client.parser import text_string_to_metric_families

from offpath.testing import Ask, Say
from tests.harness import wait_until


def samples(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def test_any_api_gives_the_figures_of_all_processes_and_no_users_text(start_cluster, receiver):
    cluster = start_cluster(workers=0)
    first, second = cluster.api, cluster.add_api()
    calls = Ask(("add", {"a": 1, "b": 2}), ("PRIVATE", {}), ("fail", {"how": "exception", "text": "PRIVATE"}))
    turns = [
        api.send_turn(cluster.script(calls, Say("PRIVATE"))[0] + " PRIVATE", webhook_url=receiver.url)
        for api in (first, second)
    ]
    assert samples(first)["offpath_queue_depth", "steps"] == 2
    wait_until(lambda: samples(first)["offpath_queue_oldest_seconds", "steps"] > 0)

    cluster.add_worker(wait=False)
    cluster.add_worker(wait=False)
    cluster.wait_for_workers(2)
    wait_until(lambda: samples(first).get(("offpath_delivery_seconds_count", "delivered")) == 2)

    found = samples(second)
    memory = {("offpath_store_used_bytes",): "changes all the time"}
    assert found | memory == samples(first) | memory
    assert found["offpath_workers",] == 2
    assert found["offpath_queue_depth", "steps"] == 0
    assert (
        found["offpath_turn_seconds_count", "completed"]
        == found["offpath_turn_seconds_bucket", "+Inf", "completed"]
        == 2
    )
    assert found["offpath_turn_seconds_sum", "completed"] > 0
    assert found["offpath_step_seconds_count", "requested"] == found["offpath_step_seconds_count", "answered"] == 2
    assert found["offpath_call_seconds_count", "add", "succeeded"] == 2
    assert found["offpath_call_seconds_count", "fail", "failed"] == 2
    assert found["offpath_call_seconds_count", "(unknown)", "rejected"] == 2
    assert found["offpath_tokens_total", "input"] == sum(first.ended(turn)["usage"]["input_tokens"] for turn in turns)
    assert "PRIVATE" not in str(found) + cluster.logs
