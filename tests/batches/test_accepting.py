import json
import socket

from standardwebhooks import Webhook

from offpath.batches.rows import XLSX_TYPE
from tests.harness import wait_until
from tests.harness.cluster import WEBHOOK_SECRET

from .steps import accepted, counts, counts_reach, ended, path, post_calls, post_file, results, start, table
from .test_workbooks import book


def batch_keys(cluster):
    return set(cluster.store.keys("offpath:batch*"))


def test_calls_of_several_tools_run_and_come_back_in_order(api):
    calls = [
        {"tool": "add", "arguments": {"a": n, "b": 1}, "custom_id": f"c{n}"}
        if n % 3
        else {"tool": "echo", "arguments": {"value": [[], 10**30 + n]}, "custom_id": f"c{n}"}
        for n in range(600)
    ]
    batch = accepted(post_file(api, "\n".join(map(json.dumps, calls)), "application/x-ndjson"))
    assert (batch["status"], batch["total"]) == ("running", 600)
    assert counts(ended(api, batch)) == {"succeeded": 600}
    assert [(row["index"], row["custom_id"], row["result"]) for row in results(api, batch)] == [
        (n, f"c{n}", n + 1 if n % 3 else [[], 10**30 + n]) for n in range(600)
    ]
    assert [row["index"] for row in results(api, batch, after=597)] == [598, 599]


def test_tools_get_the_vars_and_a_signed_webhook_follows(api, receiver):
    batch = start(api, "show_context", [{}], vars={"user": 7}, metadata={"job": []}, webhook_url=receiver.url)
    hook = receiver.wait_for("batch.completed")
    data = Webhook(WEBHOOK_SECRET).verify(hook.body, hook.headers)["data"]
    assert (data["id"], counts(data), data["metadata"]) == (batch["id"], {"succeeded": 1}, {"job": []})
    [call] = results(api, batch)
    context = call["result"]
    assert (context["vars"], context["batch_id"], context["call_id"]) == ({"user": 7}, batch["id"], call["id"])


def test_a_file_takes_its_options_from_the_query(api):
    batch = accepted(post_file(api, "{}", "application/jsonl", tool="show_context", vars='{"a":1}', metadata='{"b":2}'))
    assert ended(api, batch)["metadata"] == {"b": 2}
    assert results(api, batch)[0]["result"]["vars"] == {"a": 1}


def test_a_bad_last_row_refuses_the_batch_and_leaves_nothing(cluster, api, name):
    before = batch_keys(cluster)
    rows = "name,failures\n" + f"{name},0\n" * 1200 + f"{name},many\n"
    response = post_file(api, rows, tool="flaky_asking")
    assert (response.status_code, response.json()["code"]) == (422, "invalid_rows")
    assert response.json()["errors"] == [{"line": 1202, "column": "failures", "message": '"many" is not a number'}]
    assert batch_keys(cluster) <= before
    assert cluster.ledger(name) == []


def test_an_upload_that_breaks_off_runs_nothing(cluster, api, name):
    before = batch_keys(cluster)
    head = "POST /v1/batches?tool=flaky_asking HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/csv\r\n"
    with socket.create_connection(("127.0.0.1", api.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: 999999\r\n\r\nname,failures\n{f'{name},0{chr(10)}' * 900}".encode())
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1000)
    after = ended(api, start(api, "flaky_asking", [{"name": name, "failures": 0}]))
    assert len(cluster.ledger(name)) == 1
    assert all(after["id"] in key for key in batch_keys(cluster) - before)


def test_skipping_runs_the_good_rows_and_reports_the_rest(api):
    batch = ended(api, accepted(post_file(api, "a,b\nx,1\n1,2\n3,\n", tool="add", on_invalid="skip")))
    assert counts(batch) == {"succeeded": 1, "rejected": 2}
    assert [(cause["code"], cause["count"]) for cause in batch["causes"]] == [("invalid_arguments", 2)]
    assert [(row["a"], row["b"], row["status"], row["error_message"]) for row in table(api, batch)] == [
        ("x", "1", "rejected", 'line 2, column a: "x" is not a number'),
        ("1", "2", "succeeded", ""),
        ("3", "", "rejected", "line 4, column b: it is empty, and a value is required"),
    ]
    assert [row["index"] for row in results(api, batch, status="rejected")] == [0, 2]


def test_a_batch_of_nothing_but_skipped_rows_completes(api):
    batch = start(api, "nothing", [{}], on_invalid="skip")
    assert (batch["status"], results(api, batch)[0]["error"]["code"]) == ("completed", "unknown_tool")


def test_a_dry_run_only_checks(cluster, api):
    before = batch_keys(cluster)
    rows = "name,amount,Note\na,1,\na,500,\na,x,\n"
    assert post_file(api, rows, tool="pay_if_small", dry_run=True).status_code == 422
    response = post_file(api, rows, tool="pay_if_small", dry_run=True, on_invalid="skip")
    found = response.json()
    assert (response.status_code, found["total"], found["invalid"], found["needs_approval"]) == (200, 3, 1, 1)
    assert (found["extra_columns"], found["errors"][0]["line"]) == (["Note"], 4)
    assert batch_keys(cluster) <= before


def test_an_idempotency_key_makes_one_batch_and_fits_one_request(api, name):
    headers = {"Idempotency-Key": name}
    first, again = (start(api, "echo", [{"value": 1}], headers=headers) for _ in range(2))
    assert first["id"] == again["id"]
    assert post_calls(api, "echo", [{"value": 2}], headers).json()["code"] == "idempotency_key_reused"


def test_requests_that_make_no_sense_are_told_why(api):
    answers = [
        (post_file(api, "a,b\n1,2", "text/plain", tool="add"), 415, "text/csv"),
        (post_file(api, "a,b\n1,2"), 422, "?tool=NAME"),
        (post_file(api, "a,b\n1,2", tool="ad"), 422, "nearest: add"),
        (post_file(api, "a,b\n1,2", tool="add", dryrun=True), 422, "dryrun"),
        (post_file(api, "a,b\n1,2", tool="add", vars="{"), 422, "vars: it is not valid JSON"),
        (post_file(api, "a,b\n1,2", "text/csv; charset=zlib", tool="add"), 422, "not a known encoding"),
        (post_calls(api, "echo", [{}], webhook_url="ftp://localhost/"), 422, "webhook_url"),
        (post_calls(api, "echo", [{}], max_failure=1), 422, "max_failure: no such field"),
    ]
    for response, status, cause in answers:
        assert response.status_code == status and cause in response.json()["detail"], response.text


def test_approval_and_hooks_apply_to_rows_as_to_chat(cluster, api, name):
    batch = start(api, "pay_if_small", [{"name": name, "amount": amount} for amount in (500, 600, 1, 13)])
    counts_reach(api, batch, needs_approval=2, succeeded=1, rejected=1)
    assert cluster.ledger(name) == ["1"]
    first, second = results(api, batch, status="needs_approval")
    api.post(f"/v1/calls/{first['id']}/approve", json={"arguments": {"name": name, "amount": 400}}).raise_for_status()
    for _ in range(2):
        api.post(f"/v1/calls/{second['id']}/deny").raise_for_status()
    ended(api, batch)
    rows = results(api, batch)
    assert [row["error"] and row["error"]["code"] for row in rows] == [None, "denied", None, "refused"]
    assert (rows[0]["arguments"]["amount"], cluster.ledger(name)) == (400, ["1", "400"])
    assert rows[0].keys() == first.keys()


def test_a_deferred_row_gets_its_result_by_callback(cluster, api, name):
    batch = start(api, "defer", [{"name": name}])
    counts_reach(api, batch, needs_result=1)
    api.post(cluster.ledger(name)[0], json={"result": "later"}).raise_for_status()
    assert (ended(api, batch)["status"], results(api, batch)[0]["result"]) == ("completed", "later")


def test_what_a_thread_returns_after_its_timeout_is_kept(cluster, api, name):
    batch = ended(api, start(api, "outlive", [{"gate": name}]))
    cluster.open_gate(name)
    late = wait_until(lambda: results(api, batch)[0]["late_outcome"])
    assert (counts(batch), late["result"]) == ({"interrupted": 1}, name)


def test_a_table_comes_back_with_its_own_columns_and_no_formula(api):
    rows = '\ufeffValue;Status;custom_id\r\n007;=1+1;a\r\n"@x\ny";-5;b\r\n" =cmd";"\t+1";c\r\n'
    batch = ended(api, accepted(post_file(api, rows, tool="batch_only")))
    assert [(row["Value"], row["Status"], row["result"], row["offpath_status"]) for row in table(api, batch)] == [
        ("007", "'=1+1", "007", "succeeded"),
        ("'@x\ny", "-5", "'@x\ny", "succeeded"),
        ("' =cmd", "'\t+1", "' =cmd", "succeeded"),
    ]
    first = results(api, batch)[0]
    assert (first["custom_id"], first["columns"]) == ("a", {"Status": "=1+1"})
    assert api.get(path(batch, "results"), headers={"Accept": "text/csv"}).text.startswith('\ufeff"Value"')


def test_a_workbook_comes_back_with_its_own_columns(api):
    content = book(Sums=[["A", "B", "Note", "custom_id"], [1, 2, 1.5, 7], [3, 4, ("=1/0", "#DIV/0!"), 8]])
    batch = ended(api, accepted(post_file(api, content, XLSX_TYPE, tool="add")))
    assert [(row["A"], row["Note"], float(row["result"])) for row in table(api, batch)] == [
        ("1", "1.5", 3),
        ("3", "#DIV/0!", 7),
    ]
    assert [row["custom_id"] for row in results(api, batch)] == ["7", "8"]


def test_a_results_fields_can_have_columns_of_their_own(api):
    batch = ended(api, start(api, "echo", [{"value": {"total": 5, "note": "=x"}}, {"value": 1}]))
    rows = table(api, batch, fields="total,note")
    assert [(row["result.total"], row["result.note"]) for row in rows] == [("5", "'=x"), ("", "")]


def test_rows_never_reach_the_logs(cluster, api, name):
    post_file(api, f"a,b\n{name},1\n", tool="add", vars=json.dumps({"secret": name}))
    batch = ended(api, accepted(post_file(api, f"how,text\nexception,{name}\n", tool="fail")))
    assert name in batch["causes"][0]["message"]
    assert name not in cluster.logs + api.get("/metrics").text
