import re
import time

from offpath.links import Links
from offpath.testing import Ask, Fail, Say

from .conftest import ORIGIN
from .test_tenants import operations

TORCH = {"name": "torch", "parameters": {"type": "object", "properties": {"on": {"type": "boolean"}}}}


def call_url(turn, position, action):
    return turn["links"]["call"].format(call_id=turn["calls"][position]["id"], action=action)


def token_of(turn):
    return turn["links"]["self"].partition("token=")[2]


def test_a_link_shows_no_results_arguments_vars_or_error_detail(keyed, visitor):
    calls = Ask(("echo", {"value": "PRIVATE"}), ("show_context", {}), ("fail", {"how": "exception", "text": "PRIVATE"}))
    message, _ = keyed.script(calls, Fail(400, message="PRIVATE"))
    turn = keyed.api.run_turn(message, vars={"a": "PRIVATE"}, metadata={"a": "PRIVATE"}, conversation_id="PRIVATE")
    assert "PRIVATE" in turn["error"]["message"]

    seen = visitor.read(turn["links"]["self"])
    events = list(visitor.events(turn["links"]["events"]))
    assert [(call["name"], call["status"]) for call in seen["calls"]] == [
        ("echo", "succeeded"),
        ("show_context", "succeeded"),
        ("fail", "failed"),
    ]
    assert events[-1].data["turn"] == seen
    assert "PRIVATE" not in str([seen, events, visitor.post(turn["links"]["cancel"]).text])
    assert token_of(seen) == token_of(turn)  # Using a link does not renew it.


def test_a_link_settles_only_what_is_the_end_users_to_settle(keyed, visitor, name):
    payment = {"name": name, "amount": 5}
    calls = Ask(("pay_as_user", payment), ("torch", {"on": True}), ("pay", payment), ("defer", {"name": name + "d"}))
    turn = keyed.api.send_turn(keyed.script(calls)[0], client_tools=[TORCH])
    keyed.api.calls_reach(turn, "needs_approval", "needs_result", "needs_approval", "needs_result")

    seen = visitor.read(turn["links"]["self"])
    assert [call.get("arguments") for call in seen["calls"]] == [payment, {"on": True}, None, None]
    for position, action, body in [
        (2, "approve", {}),
        (2, "approve", {"arguments": {}}),
        (2, "deny", {}),
        (2, "result", {"result": 1}),
        (0, "result", {"result": 1}),
        (3, "result", {"result": 1}),
    ]:
        assert visitor.post(call_url(seen, position, action), json=body).status_code == 403
    assert visitor.post(call_url(seen, 0, "approve")).status_code == 200
    assert visitor.post(call_url(seen, 1, "result"), json={"result": "on"}).json()["status"] == "succeeded"
    keyed.api.calls_reach(turn, "succeeded", "succeeded", "needs_approval", "needs_result")
    assert visitor.post(seen["links"]["cancel"]).json()["status"] == "cancelled"


def test_a_token_reaches_nothing_of_any_other_turn(keyed, visitor, name):
    def waiting_turn():
        message, _ = keyed.script(Ask(("pay_as_user", {"name": name, "amount": 5}), ("defer", {"name": name})))
        return keyed.api.calls_reach(keyed.api.send_turn(message), "needs_approval", "needs_result")

    own, other = waiting_turn(), waiting_turn()
    callback_token = keyed.ledger(name)[0].partition("token=")[2]
    for token in (token_of(own), callback_token):
        for method, path in operations(visitor):
            url = re.sub(r"\{\w+\}", other["id"], path.replace("{call_id}", other["calls"][0]["id"]))
            body = {"result": 1} if path.endswith("/result") else None
            if path.startswith(("/v1", "/metrics")):
                assert visitor.request(method, url, params={"token": token}, json=body).status_code in (403, 404), path
    assert visitor.get(f"/v1/turns/{own['id']}", params={"token": callback_token}).status_code == 403
    assert keyed.api.read(f"/v1/turns/{other['id']}")["version"] == other["version"]


def test_an_altered_or_expired_token_is_refused_and_the_conversation_gives_a_fresh_one(keyed, visitor, name):
    turn = keyed.api.run_turn(keyed.script(Say("Hi."))[0], conversation_id=name)
    url, token = f"/v1/turns/{turn['id']}", token_of(turn)
    expired = Links(keyed.store.hget("offpath:meta", "secret"), -2).add_to("{}", "", "acme", turn["id"])
    expired = re.search(r'token=([^"]+)', expired)[1]
    assert int(expired.split("~")[2]) <= time.time()
    for bad in (expired, token.replace("acme", "globex"), token[:-1], "~", "é~é"):
        assert visitor.get(url, params={"token": bad}).status_code == 401
    assert visitor.read(keyed.api.read(f"/v1/conversations/{name}")["items"][0]["links"]["self"])["answer"] == "Hi."


def test_only_listed_origins_may_read_across_sites(visitor):
    def allowed(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a"}
        preflight, refusal = visitor.options("/v1/turns", headers=headers), visitor.get("/v1/turns", headers=headers)
        return [answer.headers.get("Access-Control-Allow-Origin") for answer in (preflight, refusal)]

    assert allowed(ORIGIN) == [ORIGIN, ORIGIN]
    assert allowed("https://other.example.com") == [None, None]
