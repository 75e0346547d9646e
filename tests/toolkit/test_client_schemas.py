import select
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from offpath.toolkit import Rejected, client_tool

from .support import rejection

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def accepts(tool, arguments):
    try:
        return tool.validate(arguments) == arguments
    except Rejected:
        return False


def with_value(schema, **more):
    return {"type": "object", "properties": {"value": schema}, **more}


def test_the_model_is_told_every_fault_with_its_place():
    schema = with_value({"items": {"maximum": 9}}, required=["room"], additionalProperties=False)
    assert rejection(client_tool("torch", None, schema), {"value": [1, 10], "other": 1}).problems == [
        ("value[1]", "10 is greater than the maximum of 9"),
        ("room", "it is required"),
        ("other", "there is no such argument (known: value)"),
    ]


def test_a_tool_needs_no_schema_but_its_arguments_are_still_an_object():
    tool = client_tool("torch", None, None)
    assert tool.declaration.parameters == {"type": "object"}
    assert accepts(tool, {})
    assert not accepts(tool, [])


def test_local_references_and_older_drafts_work():
    node = {"type": "array", "items": [{"type": "integer"}, {"$ref": "#/definitions/node"}]}
    schema = with_value({"$ref": "#/definitions/node"}, definitions={"node": node}) | {"$schema": DRAFT_7}
    tool = client_tool("tree", None, schema)
    assert accepts(tool, {"value": [1, [2, [3]]]})
    assert not accepts(tool, {"value": [1, [2, ["3"]]]})


def test_no_schema_makes_the_server_fetch_anything(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        for schema in (
            with_value({"$ref": url}),
            with_value({"$dynamicRef": url + "#node"}),
            with_value({"$ref": "other.json"}, **{"$id": url}),
            with_value({"$ref": "#/elsewhere"}, elsewhere={"$ref": url}),
            with_value({"$ref": (tmp_path / "schema.json").as_uri()}),
        ):
            with pytest.raises(ValueError, match="nothing is ever fetched"):
                client_tool("torch", None, schema)
        assert accepts(client_tool("torch", None, {"$schema": url, "$id": url}), {"value": 1})
        assert select.select([listener], [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ([], "must describe an object"),
        ({"type": "string"}, "must describe an object"),
        (with_value({"type": "float"}), "invalid at properties.value.type"),
        (with_value({"$ref": "#/$defs/absent"}), "does not resolve"),
        (with_value({"$ref": "#/required"}, required=["a"]), "invalid"),
        ({"allOf": [{"$ref": "#"}]}, "loops for ever"),
        (with_value({"pattern": "("}), "pattern"),
        (with_value({"pattern": "(?=a)"}), "look-around"),
        ({"description": "x" * 70_000}, "over 64 KB"),
        ({"anyOf": [{"anyOf": [{}] * 400}] * 6}, "over 2,000 parts"),
        (
            {
                "$ref": "#/$defs/0",
                "$defs": {n: {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {40: {}},
            },
            "expand",
        ),
    ],
)
def test_a_faulty_schema_is_refused_with_its_cause(schema, cause):
    with pytest.raises(ValueError, match=cause):
        client_tool("torch", None, schema)


def test_a_pattern_that_would_backtrack_for_ever_just_fails_to_match():
    tool = client_tool("torch", None, with_value({"pattern": "^(a+)+$"}))
    assert "should match the pattern" in rejection(tool, {"value": "a" * 5000 + "!"}).message


def test_checking_stops_when_it_would_take_exponential_work():
    twice = {"allOf": [{"items": {"$ref": "#/$defs/twice"}}] * 2}
    tool = client_tool("torch", None, with_value({"$ref": "#/$defs/twice"}, **{"$defs": {"twice": twice}}))
    value = []
    for _ in range(50):
        value = [value]
    assert "too much work" in rejection(tool, {"value": value}).message


KEYS = st.sampled_from(["a", "ab", "b"])
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, 2.5, "", "a", "ba"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
LEAVES = [True, False, {"type": "integer"}, {"pattern": "^a"}, {"uniqueItems": True}, {"required": ["a"]}]
SCHEMAS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(KEYS, inner, max_size=2),
            "patternProperties": st.dictionaries(st.sampled_from(["^a", "b$"]), inner, max_size=2),
            "additionalProperties": inner,
            "items": inner,
            "oneOf": st.lists(inner, min_size=1, max_size=2),
        },
    ),
    max_leaves=5,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=120)
@given(SCHEMAS, st.lists(VALUES, min_size=3, max_size=3))
def test_the_bounded_keywords_agree_with_jsonschema(schema, values):
    tool, reference = client_tool("torch", None, with_value(schema)), Draft202012Validator(schema)
    for value in values:
        assert accepts(tool, {"value": value}) == reference.is_valid(value)
