"""The `approval` and `status` options."""

from offpath import Context

from .support import as_tool


def refund(amount: float, note: str = ""): ...


def test_an_approval_predicate_gets_the_validated_arguments_that_it_names():
    tool = as_tool(refund, approval=lambda amount, ctx: amount > ctx.vars["limit"])
    ctx = Context(vars={"limit": 100})
    assert not tool.needs_approval(tool.validate({"amount": "100"}), ctx)
    assert tool.needs_approval(tool.validate({"amount": "100.5"}), ctx)


def test_a_predicate_that_fails_asks_for_approval():
    tool = as_tool(refund, approval=lambda ctx: ctx.vars["missing"])
    assert tool.needs_approval(tool.validate({"amount": 1}), Context())


def test_a_status_is_one_short_line_whatever_the_arguments():
    tool = as_tool(refund, status="Refunding {amount:.2f}: {note}")
    text = tool.status_text(tool.validate({"amount": 5, "note": "{amount}\n\x1b[2J" + "x" * 500}), Context())
    assert text.startswith("Refunding 5.00: {amount} [2Jxxx")
    assert len(text) == 200


def test_a_status_function_can_choose_the_language():
    tool = as_tool(refund, status=lambda arguments, ctx: {"de": f"Erstatte {arguments['amount']}"}[ctx.vars["lang"]])
    validated = tool.validate({"amount": 5})
    assert tool.status_text(validated, Context(vars={"lang": "de"})) == "Erstatte 5.0"
    assert tool.status_text(validated, Context(vars={"lang": "fr"})) is None
