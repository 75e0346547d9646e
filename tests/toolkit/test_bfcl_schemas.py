"""The schemas of the Berkeley Function Calling Leaderboard, as client tools."""

import json
from collections import Counter

from jsonschema import Draft202012Validator

from offpath.toolkit import client_tool

from .test_client_schemas import accepts

TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def json_schema(part):
    if not isinstance(part, dict):
        return part
    return {
        key: TYPES.get(value, value) if key == "type" and isinstance(value, str) else json_schema(value)
        for key, value in part.items()
        if (key, value) != ("type", "any")
    }


def chosen(answer):
    """An expected call lists the allowed values under each key, with "" for leaving it out."""
    if isinstance(answer, list):
        return [chosen(item) for item in answer]
    if not isinstance(answer, dict):
        return answer
    firsts = {key: values[0] if isinstance(values, list) else values for key, values in answer.items() if values != []}
    return {key: chosen(value) for key, value in firsts.items() if value != ""}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_every_schema_is_accepted_and_judges_calls_as_jsonschema_does(outside_data):
    schemas, verdicts = 0, Counter()
    for path in (outside_data / "bfcl").glob("*.json"):
        for case, answer in zip(lines(path), lines(path.parent / "possible_answer" / path.name), strict=True):
            [function] = case["function"]
            schema = json_schema(function["parameters"])
            tool = client_tool(function["name"], function["description"], schema)
            schemas += 1
            assert tool.declaration.parameters == schema
            for expected in answer["ground_truth"]:
                [call] = map(chosen, expected.values())
                key = next(iter(call))
                without = {name: value for name, value in call.items() if name != key}
                for arguments in (call, without, call | {key: [None]}, call | {"extra": 1}):
                    verdict = Draft202012Validator(schema).is_valid(arguments)
                    assert accepts(tool, arguments) == verdict, (case["id"], arguments)
                    verdicts[verdict] += 1
    assert schemas == 600
    assert min(verdicts[True], verdicts[False]) > 600


def test_a_right_call_means_the_same_with_blanks_for_what_it_leaves_out_and_with_its_values_as_text(outside_data):
    blanks = texts = 0
    for path in (outside_data / "bfcl").glob("*.json"):
        for case, answer in zip(lines(path), lines(path.parent / "possible_answer" / path.name), strict=True):
            [function] = case["function"]
            schema = json_schema(function["parameters"])
            tool = client_tool(function["name"], function["description"], schema)
            types = {key: part["type"] for key, part in schema["properties"].items() if "type" in part}
            for call in (chosen(each) for expected in answer["ground_truth"] for each in expected.values()):
                if not Draft202012Validator(schema).is_valid(call):
                    continue
                absent, not_text = types.keys() - call.keys(), {key for key in types if types[key] != "string"}
                as_text = {key: json.dumps(call[key]) for key in not_text & call.keys()}
                assert tool.validate(call | dict.fromkeys(absent)) == call, case["id"]
                assert tool.validate(call | dict.fromkeys(absent & not_text, "") | as_text) == call, case["id"]
                blanks, texts = blanks + bool(absent), texts + bool(as_text)
    assert blanks > 100
    assert texts > 600
