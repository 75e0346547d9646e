"""The Berkeley Function Calling Leaderboard's cases, as client tools, with the model requesting the expected calls."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from jsonschema import Draft202012Validator

from offpath.models.names import wire_name
from tests.toolkit.test_bfcl_schemas import chosen, json_schema, lines

from .steps import model_view, request_calls, settle


def run_case(cluster, case, answer):
    """Returns jsonschema's verdict on each call, having checked that the server's is the same."""
    [function] = case["function"]
    name, schema = function["name"], json_schema(function["parameters"])
    expected = [chosen(arguments) for call in answer["ground_truth"] for arguments in call.values()]
    requested = [*expected, expected[0] | {next(iter(expected[0])): [None]}]  # Nearly every schema refuses the last.
    verdicts = [Draft202012Validator(schema).is_valid(arguments) for arguments in requested]
    declared = {"name": name, "description": function["description"], "parameters": schema}

    asked = [(wire_name(name), arguments) for arguments in requested]
    turn, script = request_calls(cluster, *asked, tools=[], client_tools=[declared])
    path = f"/v1/turns/{turn['id']}"
    calls = cluster.api.read(path, wait=45)["calls"]

    assert [call["status"] for call in calls] == ["needs_result" if ok else "rejected" for ok in verdicts], case["id"]
    assert [(call["name"], call["arguments"]) for call in calls] == [(name, each) for each in requested]
    for call in reversed(calls):
        if call["status"] == "needs_result":
            assert settle(cluster.api, call, "result", result=call["id"]).status_code == 200
    assert cluster.api.read(path, wait=45)["answer"] == "Done."
    results = [call["id"] if ok else "invalid_arguments" for call, ok in zip(calls, verdicts, strict=True)]
    assert model_view(script.requests[1].results) == results
    return verdicts


def test_every_case_runs_as_a_client_tool_and_is_judged_as_jsonschema_judges_it(cluster, outside_data):
    cases = [
        pair
        for path in (outside_data / "bfcl").glob("*.json")
        for pair in zip(lines(path), lines(path.parent / "possible_answer" / path.name), strict=True)
    ]

    with ThreadPoolExecutor(16) as threads:
        verdicts = list(threads.map(lambda pair: run_case(cluster, *pair), cases))

    counts = Counter(verdict for case in verdicts for verdict in case)
    assert len(verdicts) == 600
    assert min(counts[True], counts[False]) > 500
