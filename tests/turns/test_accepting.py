import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from offpath.testing import Ask, Say


def test_the_same_key_and_request_give_the_same_turn(cluster, api, name):
    message, script = cluster.script(Say("Once."))
    with ThreadPoolExecutor(8) as threads:
        turns = list(threads.map(lambda _: api.send_turn(message, headers={"Idempotency-Key": name}), range(8)))
    assert len({turn["id"] for turn in turns}) == 1
    api.ended(turns[0])
    assert api.send_turn(message, headers={"Idempotency-Key": name})["answer"] == "Once."
    assert len(script.requests) == 1


def test_the_same_key_with_another_request_is_refused(cluster, api, name):
    message, _ = cluster.script(Say("Once."))
    api.ended(api.send_turn(message, headers={"Idempotency-Key": name}, vars={"a": 1, "b": 2}))
    api.send_turn(message, headers={"Idempotency-Key": name}, vars={"b": 2, "a": 1})
    other = api.post("/v1/turns", json={"message": message, "vars": {"a": 2}}, headers={"Idempotency-Key": name})
    assert (other.status_code, other.json()["code"]) == (422, "idempotency_key_reused")


def test_turns_sent_to_a_busy_conversation_wait_in_order(cluster, api, name):
    scripts = [
        cluster.script(Ask(("hold", {"gate": name})), Say("1")),
        cluster.script(Say("2")),
        cluster.script(Say("3")),
    ]
    turns = [api.send_turn(message, conversation_id=name) for message, _ in scripts]
    api.calls_reach(turns[0], "running")
    assert not scripts[1][1].requests

    cluster.open_gate(name)
    assert [(turn["sequence"], turn["answer"]) for turn in map(api.ended, turns)] == [(1, "1"), (2, "2"), (3, "3")]
    assert scripts[2][1].requests[0].user_texts == [message for message, _ in scripts]


def test_only_history_carries_over_between_turns(cluster, api, name):
    api.run_turn(cluster.script(Say("1"))[0], conversation_id=name, system="Shout.", tools=[], vars={"a": 1})
    message, script = cluster.script(Ask(("show_context", {})), Say("2"))
    assert api.run_turn(message, conversation_id=name)["calls"][0]["result"]["vars"] == {}
    assert not script.requests[0].system


def test_turns_are_listed_newest_first_by_status_in_pages(cluster, api):
    ids = [api.run_turn(cluster.script(Say("Hi."))[0])["id"] for _ in range(3)]
    first = api.read("/v1/turns", status="completed", limit=2)
    second = api.read("/v1/turns", status="completed", limit=1, before=first["next"])
    assert [turn["id"] for turn in first["items"] + second["items"]] == ids[::-1]
    assert not set(ids) & {turn["id"] for turn in api.read("/v1/turns", status="failed")["items"]}


def test_tools_are_listed_in_pages(api):
    first = api.read("/v1/tools", limit=1)
    rest = api.read("/v1/tools", after=first["next"])
    assert (first["items"][0]["name"], first["items"][0]["parameters"]["required"]) == ("add", ["a", "b"])
    assert (rest["items"][0]["name"], rest["next"]) == ("batch_only", None)


def test_a_body_saved_with_a_byte_order_mark_and_sent_as_a_form_is_read(cluster, api):
    message, _ = cluster.script(Say("Hi."))
    body = (
        json.dumps({"message": f"{message} №"}, ensure_ascii=False, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    )
    response = api.post("/v1/turns", content=body, headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert api.ended(response.json())["message"] == f"{message} №"


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"message": " \n"}, "message: it is empty"),
        ({"message": 5}, "message: Input should be a valid string"),
        ({"message": "x" * 100_001}, "OFFPATH_MAX_MESSAGE_CHARS"),
        ({"message": [{"mime_type": "text/html", "data": "eA=="}]}, "message[0].mime_type"),
        ({"message": [{"mime_type": "image/png", "data": "data:image/png;base64,eA=="}]}, "data: prefix"),
        ({"system": "x" * 100_001}, "system: it is over"),
        ({"webhook": "http://example.com"}, "webhook: no such field"),
        ({"webhook_url": "ftp://example.com"}, "webhook_url"),
        ({"webhook_events": ["turn.progress"]}, "needs a webhook_url"),
        ({"conversation_id": "a/b"}, "no slash"),
        ({"tools": ["nope"]}, "no tool named 'nope'"),
        ({"vars": {"a": "x" * 70_000}}, "vars: it is over 64 KB"),
        ({"stream": "yes"}, "stream"),
        ({"client_tools": [{"name": "add"}]}, "another tool in this turn is named 'add'"),
        ({"client_tools": [{"name": "t", "parameters": {"description": "x" * 70_000}}]}, "schema is over 64 KB"),
        ({"client_tools": [{"name": f"t{n}", "description": "x" * 9000} for n in range(30)]}, "over 256 KB"),
    ],
)
def test_a_bad_field_is_named(api, fields, cause):
    response = api.post("/v1/turns", json={"message": "Hi", **fields})
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{message: 1}", 400, "line 1 column 2"),
        ('{"message": "é"}'.encode("latin-1"), 400, "UTF-8"),
        (b'{"message": "\\ud800"}', 400, "JSON"),
        (b'{"message": "a", "vars": {"a": NaN}}', 400, "JSON"),
        (json.dumps({"message": "a", "vars": {"a": nested(70)}}).encode(), 400, "deeper than 64"),
        (b"[" * 100_000, 400, "JSON"),
        (b"[]", 422, "must be a JSON object"),
        (b" " * (12 * 2**20 + 1), 413, "OFFPATH_MAX_BODY_BYTES"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_refused_with_its_cause(api, body, status, cause):
    for content in (body, iter([body])):  # With and without a Content-Length.
        response = api.post("/v1/turns", content=content)
        assert response.status_code == status
        assert cause in response.json()["detail"]


@pytest.mark.parametrize("record_id", ["turn_0", "meta", "timers", "queue:steps", "index:default:turn:completed"])
def test_an_id_reaches_nothing_but_a_record(api, record_id):
    assert api.get(f"/v1/turns/{record_id}").json()["code"] == "not_found"
    assert api.read("/v1/deliveries", subject_id=record_id)["items"] == []


def test_an_unknown_route_says_where_to_look(api):
    answer = api.post("/v1/chat/completions")
    assert answer.status_code == 404
    assert "/docs" in answer.json()["error"]["message"]
