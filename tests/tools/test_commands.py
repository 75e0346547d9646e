"""`offpath tools` and `offpath call`."""

import json
import sys

import pytest

from offpath.cli import main

TOOLS = """
    print("noise at import")

    @tool
    def greet(name: str, ctx: Context):
        "Greet someone."
        print("noise in the call")
        ctx.progress("thinking")
        if not name:
            raise KeyError("no name")
        return {"text": f"{ctx.vars['greeting']}, {name}"}

    @tool(chat=False, timeout=0.01)
    def slow(ctx: Context):
        "Outlast the timeout."
        while not ctx.cancelled:
            time.sleep(0.005)

    @before_call
    def check(request):
        if request.arguments.get("name") == "Eve":
            raise ToolError("Not Eve.")
"""


@pytest.fixture
def offpath(write, monkeypatch, capsys):
    monkeypatch.setenv("OFFPATH_TOOLS", write(TOOLS))

    def offpath(*words):
        monkeypatch.setattr(sys, "argv", ["offpath", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return offpath


def test_tools_prints_only_what_the_model_is_offered(offpath):
    code, printed, _ = offpath("tools")
    [declaration] = json.loads(printed)
    assert (code, declaration["name"], declaration["description"]) == (0, "greet", "Greet someone.")
    assert declaration["parameters"]["properties"] == {"name": {"type": "string"}}


def test_call_prints_the_result_alone_on_standard_output(offpath):
    code, printed, notes = offpath("call", "greet", '{"name": "Zoë\\u009b"}', "--vars", '{"greeting": "Hi"}')
    assert (code, json.loads(printed)) == (0, {"text": "Hi, Zoë\x9b"})
    assert "\x9b" not in printed
    assert "thinking" in notes


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (
            ["greet"],
            "invalid_arguments: The tool did not run. Fix the arguments and call it again: name: it is required.",
        ),
        (["greet", '{"name": "Eve"}'], "refused: Not Eve."),
        (["greet", '{"name": ""}'], "tool_exception: KeyError: 'no name'"),
        (["slow"], "timeout: The tool did not finish within 0.01 s."),
        (["gret"], "There is no tool named gret. There are: greet, slow."),
        (["greet", "name=Bob"], "ARGS is not valid JSON"),
        (["greet", "--vars", "[]"], "--vars must be a JSON object"),
    ],
)
def test_a_call_that_fails_exits_with_1_and_says_why(offpath, words, cause):
    code, printed, notes = offpath("call", *words)
    assert (code, printed) == (1, "")
    assert cause in notes


def test_with_no_tools_it_says_how_to_name_them(offpath, monkeypatch):
    monkeypatch.delenv("OFFPATH_TOOLS")
    assert "--tools" in offpath("tools")[2]
