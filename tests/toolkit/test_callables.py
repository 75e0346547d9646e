"""Partials, methods, decorators and callable objects as tools."""

import subprocess
import sys
import textwrap

import pytest

from .support import Bench, rejection, result_of
from .test_loading import fault_of

SECRET = "s3cr3t"
PRELUDE = f'''
import dataclasses, functools, inspect
from functools import partial, partialmethod, update_wrapper, wraps

Sku, TOKEN = str, "{SECRET[:3]}" + "{SECRET[3:]}"

def price(token: "NotImported", sku: "Sku", ctx: "Context") -> str:
    """Give a price.

    Args:
        sku: The product.
    """
    return f"{{token}} {{sku}}"

@wraps(price)
async def slow_price(*args, **kwargs):
    return price(*args, **kwargs)

def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

def signed(function):
    wrapper = logged(function)
    wrapper.__signature__ = inspect.signature(function)
    return wrapper

def with_token(function):
    @wraps(function)
    def wrapper(sku, ctx):
        return function(TOKEN, sku, ctx)
    return wrapper

def loose(sku: str, **options):
    "Give a price."
    return f"{{options['token']}} {{sku}}"

@dataclasses.dataclass
class Shop:
    "A client of the shop."
    token: str = TOKEN

    def __call__(self, sku: "Sku", token: str = ""):
        "Give a price."
        return f"{{token or self.token}} {{sku}}"

    def quote(self, token: str, sku: "Sku"):
        "Give a price."
        return f"{{token}} {{sku}}"

    by_position = partialmethod(quote, TOKEN)
    by_keyword = partialmethod(quote, token=TOKEN)

class SlowShop(Shop):
    async def __call__(self, sku: "Sku"):
        return f"{{self.token}} {{sku}}"

class Quote(str):
    "Give a price."
    def __new__(cls, token: str, sku: "Sku"):
        return super().__new__(cls, f"{{token}} {{sku}}")
'''


@pytest.mark.parametrize(
    ("expression", "runs_in"),
    [
        ("partial(price, TOKEN)", "thread"),
        ("partial(price, token=TOKEN)", "thread"),
        ("partial(update_wrapper(partial(price, token='old'), price), token=TOKEN)", "thread"),
        ("update_wrapper(partial(price, TOKEN), price)", "thread"),
        ("logged(partial(price, token=TOKEN))", "thread"),
        ("signed(partial(price, token=TOKEN))", "thread"),
        ("logged(update_wrapper(partial(signed(price), token=TOKEN), signed(price)))", "thread"),
        ("partial(logged(partial(logged(price))), TOKEN)", "thread"),
        ("tool(partial(price, token=TOKEN), name='other')", "thread"),
        ("partial(slow_price, token=TOKEN)", "async"),
        ("partial(loose, token=TOKEN)", "thread"),
        ("with_token(price)", "thread"),
        ("partial(Shop(), token=TOKEN)", "thread"),
        ("partial(Shop().quote, TOKEN)", "thread"),
        ("partial(Shop.by_keyword, Shop())", "thread"),
        ("Shop().by_position", "thread"),
        ("Shop().by_keyword", "thread"),
        ("SlowShop()", "async"),
        ("partial(SlowShop())", "async"),
        ("partial(Quote, token=TOKEN)", "thread"),
    ],
)
def test_a_bound_value_is_hidden_and_fixed_and_the_function_describes_the_rest(write, expression, runs_in):
    bench = Bench(tools=[write(f"{PRELUDE}\noffered = tool({expression}, name='offered')")])
    tool = bench.toolbox.tools["offered"]
    assert (tool.declaration.description, tool.runs_in) == ("Give a price.", runs_in)
    assert list(tool.declaration.parameters["properties"]) == ["sku"]
    assert result_of(bench.once("offered", {"sku": "A"})) == f"{SECRET} A"
    message = rejection(tool, {"sku": "A", "token": "mine"}).message
    assert "token: there is no such argument (known: sku)" in message
    assert SECRET not in f"{tool.declaration} {tool.origin} {tool.function!r} {message}"


def test_a_partial_takes_its_functions_name_and_may_have_its_own_docstring(write):
    path = write(f"{PRELUDE}\nours = partial(price, TOKEN)\nours.__doc__ = 'Ours.'\nours = tool(ours)")
    assert Bench(tools=[path]).toolbox.tools["price"].declaration.description == "Ours."


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("a = tool(partial(price, tokn=TOKEN))", "unexpected keyword argument 'tokn'"),
        ("a = tool(partial(price, TOKEN, token=TOKEN))", "multiple values for argument 'token'"),
        ("a = tool(partial(price, TOKEN), timeout=0)", "my_tools.py, line 7"),
        ("a, b = tool(partial(price, TOKEN)), tool(partial(price, TOKEN))", "Two tools are named price"),
        ("a = tool(Shop(), timeout=0)", "@tool Shop"),
        ("a = tool(partial(Shop, token=TOKEN), timeout=0)", "@tool Shop"),
        ("a = tool(partial(getattr, TOKEN))", "@tool getattr"),
        ("a = tool(Shop(), approval=partial(price, tokn=TOKEN))", "its approval function"),
        ("a = before_call(partial(price, tokn=TOKEN))", "@before_call price"),
        ("def rows(token): 'Rows.'; yield\na = tool(partial(rows, TOKEN))", "generator"),
        ("import celery\na = tool(partial(celery.Task(), token=TOKEN))", "a partial of a Celery task"),
    ],
)
def test_a_start_up_error_names_its_cause_and_no_bound_value(write, source, cause):
    message = fault_of(write(f"{PRELUDE}\n{source}"))
    assert cause in message
    assert SECRET not in message


def test_neither_the_listing_nor_a_failed_calls_log_shows_a_bound_value(write):
    path = write(f"{PRELUDE}\ndef fail(token): 'Fail.'; 1 / 0\na = tool(partial(fail, token=TOKEN))")
    for command, expected in ((["tools"], '"name": "fail"'), (["call", "fail"], "ZeroDivisionError")):
        ran = subprocess.run(
            [sys.executable, "-m", "offpath", *command, "--tools", path], capture_output=True, text=True
        )
        assert expected in ran.stdout + ran.stderr
        assert SECRET not in ran.stdout + ran.stderr


@pytest.mark.parametrize(
    "function",
    [
        "lambda token, sku: sku == token",
        "lambda token, **rest: rest.get('sku') == token",
        "lambda **rest: rest.get('sku') == rest['token']",
    ],
)
def test_an_approval_function_gets_its_bound_value_and_the_models_other_arguments(write, function):
    rule = f"partial({function}, token='gold')"
    tool = Bench(tools=[write(f"{PRELUDE}\na = tool(Shop(), approval={rule})")]).toolbox.tools["Shop"]
    assert tool.needs_approval({"sku": "gold", "token": "tin"}, None)
    assert not tool.needs_approval({"sku": "tin", "token": "tin"}, None)


def test_a_hook_may_take_its_bound_value_and_the_request_as_variadic_arguments(write):
    path = write(f"{PRELUDE}\na = before_call(partial(lambda *given: given, 1))")
    assert [hook(2) for hook in Bench(tools=[path]).toolbox.hooks] == [(1, 2)]


TILL = textwrap.dedent("""
    import functools

    class Till:
        def __init__(self, rate=2):
            self.rate = rate

        @tool(approval=True)
        def convert(self, amount: int):
            "Convert."
            return amount * self.rate
""")


def test_every_kind_of_method_is_loaded_with_its_options(write):
    path = write(f"""{TILL}
    @tool
    @functools.cache
    def cached(self, amount: int): "Cached."; return self.rate

    @tool
    @staticmethod
    def static_inside(amount: int): "Static."; return amount

    @staticmethod
    @tool
    def static_outside(amount: int): "Static."; return amount

    @tool
    @classmethod
    def class_inside(cls, amount: int): "Class."; return cls.__name__

    @classmethod
    @tool
    async def class_outside(cls, amount: int): "Class."; return cls.__name__

    def _scale(self, factor, amount: int): "Scale."; return factor * amount * self.rate
    tenfold = tool(functools.partialmethod(_scale, 10), name="tenfold")

till = same_till = Till(3)
assert (till.cached(1), Till.static_inside(1), Till.class_inside(1)) == (3, 1, "Till")
""")
    bench = Bench(tools=[path])
    assert {name: result_of(bench.once(name, {"amount": 5})) for name in bench.toolbox.tools} == {
        "convert": 15,
        "cached": 3,
        "static_inside": 5,
        "static_outside": 5,
        "class_inside": "Till",
        "class_outside": "Till",
        "tenfold": 150,
    }
    assert bench.toolbox.tools["convert"].options.approval is True


@pytest.mark.parametrize(
    ("source", "results"),
    [
        ("convert = Till(3).convert", {"convert": 3}),
        ("till = Till(3)\nconvert = till.convert", {"convert": 3}),
        ("till = Till(3)\nconvert = tool(till.convert)", {"convert": 3}),
        ("a, b = Till(3), Till(4)\nx, y = tool(a.convert, name='x'), tool(b.convert, name='y')", {"x": 3, "y": 4}),
        ("class Own(Till):\n    @tool\n    def convert(self, amount: int): return 9\nown = Own()", {"convert": 9}),
        ("class Free(Till):\n    def convert(self, amount: int): return 0\nfree = Free()", {"convert": 0}),
    ],
)
def test_a_method_is_offered_once_however_the_file_reaches_it(write, source, results):
    bench = Bench(tools=[write(f"{TILL}\n{source}")])
    assert {name: result_of(bench.once(name, {"amount": 1})) for name in bench.toolbox.tools} == results


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "must hold an instance"),
        ("a, b = Till(), Till()", "several instances"),
        ("a, b = Till(), Till()", "repeat its options there (approval)"),
    ],
)
def test_a_method_needs_exactly_one_instance(write, source, cause):
    message = fault_of(write(f"{TILL}\n{source}"))
    assert message.startswith("@tool convert (")
    assert cause in message


def test_an_imported_class_with_no_instance_gets_a_warning(write, caplog):
    write(TILL, "tills.py")
    bench = Bench(tools=[write("from tills import Till\n@tool\ndef ping(): 'Answer.'")])
    assert list(bench.toolbox.tools) == ["ping"]
    assert "is left out: it is a method" in caplog.text


def test_a_hook_on_a_method_is_loaded_too(write):
    path = write(f"{TILL}\n    @before_call\n    def check(self, request): return self.rate\ntill = Till(3)")
    assert [hook(None) for hook in Bench(tools=[path]).toolbox.hooks] == [3]
