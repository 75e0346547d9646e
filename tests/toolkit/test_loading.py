import email
import sys

import pytest

from offpath.errors import SetupError

from .support import Bench, result_of

PING = '@tool\ndef ping():\n    """Answer."""\n    return "pong"\n'


def fault_of(*specs):
    with pytest.raises(SetupError) as caught:
        Bench(tools=list(specs))
    return str(caught.value)


@pytest.mark.parametrize(
    ("options", "definition", "cause"),
    [
        ("", "def find(a: int): ...", "no description"),
        ("", 'def find(a): "Find."', "'a' has no type hint"),
        ("", 'def find(a: "Nowhere"): "Find."', "'a' does not resolve"),
        ("", 'def find(a: asyncio.Lock): "Find."', "no JSON form"),
        ("", 'def find(**a: int): "Find."', "variadic"),
        ("", 'def find(a: int, /): "Find."', "positional-only"),
        ("", 'def find(): "Find."; yield', "generator"),
        ("(name='find it')", 'def find(): "Find."', "cannot be a tool's name"),
        ("(timout=3)", 'def find(): "Find."', "timout: no such option"),
        ("(timeout=0)", 'def find(): "Find."', "timeout: Input should be greater than 0"),
        ("(idempotent='no')", 'def find(): "Find."', "idempotent: Input should be a valid boolean"),
        ("(approval='yes')", 'def find(): "Find."', "approval: it should be true, false or a function"),
        ("(status=3)", 'def find(): "Find."', "status: it should be text or a function"),
        ("(rate='often')", 'def find(): "Find."', "is not a rate"),
        ("(status='Finding {b}')", 'def find(a: int): "Find."', "{b}, which is not one of its arguments"),
        ("(approval=lambda b: True)", 'def find(a: int): "Find."', "takes 'b', but can only be given: a, ctx"),
        ("(approval=asyncio.sleep)", 'def find(): "Find."', "must not be async"),
    ],
)
def test_a_faulty_tool_stops_start_up_with_its_name_place_and_cause(write, options, definition, cause):
    message = fault_of(write(f"@tool{options}\n{definition}"))
    assert message.startswith("@tool find")
    assert "my_tools.py, line 2" in message
    assert cause in message


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "line 2: SyntaxError"),
        ("import no_such_module", "line 2: ModuleNotFoundError: No module named 'no_such_module'"),
        ("raise SystemExit('set a key')", "line 2: SystemExit: set a key"),
        ("x = 1", "defines no tools"),
        (PING + PING, "defined twice"),
        ("@tool('ping')\ndef ping(): ...", "takes options only by keyword"),
        ("@lifespan\ndef pool(): return 1", "must be a generator"),
        ("@before_call\ndef check(): ...", "must take one parameter"),
    ],
)
def test_a_faulty_file_gets_a_one_line_message(write, source, cause):
    message = fault_of(write(source))
    assert cause in message
    assert "my_tools.py" in message
    assert "\n" not in message


def test_a_missing_file_or_module_is_named(write):
    assert "There is no Python file at" in fault_of("absent.py")
    assert "No module named 'absent'" in fault_of("absent.tools")


def test_a_name_clash_names_both_files(write):
    message = fault_of(write(PING, "first.py"), write(PING, "second.py"))
    assert "Two tools are named ping" in message
    assert "first.py" in message
    assert "second.py" in message


def test_a_tool_that_one_file_imports_from_another_counts_once(write):
    specs = [write("from base import ping", "more.py"), write(PING, "base.py"), "base"]
    assert list(Bench(tools=specs).toolbox.tools) == ["ping"]


@pytest.mark.parametrize("name", ["email.py", "my-tools.py", "tools.py"])
def test_a_file_loads_whatever_its_name_and_replaces_no_module(write, name):
    assert result_of(Bench(tools=[write(PING, name)]).once("ping")) == "pong"
    assert sys.modules["email"] is email


def test_a_file_in_a_package_may_import_relatively(write):
    write("", "shop/__init__.py")
    write(PING, "shop/base.py")
    assert list(Bench(tools=[write("from .base import ping", "shop/all.py")]).toolbox.tools) == ["ping"]


def test_a_bound_method_can_be_a_tool_twice_and_stays_callable(write):
    path = write("""
        class Till:
            async def add(self, a: int, b: int = 1):
                "Add."
                return a + b

        add = tool(Till().add)
        plus = tool(add, name="plus")
        assert asyncio.run(add(1, 2)) == 3
    """)
    bench = Bench(tools=[path])
    assert [result_of(bench.once(name, {"a": 1})) for name in ("add", "plus")] == [2, 2]
    assert bench.toolbox.tools["plus"].runs_in == "async"
