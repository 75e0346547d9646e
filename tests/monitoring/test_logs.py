import json

from offpath.testing import Ask, Say


def test_a_log_line_is_json_with_the_ids_of_its_work(cluster):
    turn = cluster.api.run_turn(cluster.script(Ask(("fail", {"how": "exception"})), Say("Sorry."))[0])
    [line] = [json.loads(line) for line in cluster.workers[0].log.splitlines() if turn["id"] in line]
    assert (line["level"], line["turn_id"], line["call_id"]) == ("error", turn["id"], turn["calls"][0]["id"])
