import asyncio

import pytest

from offpath import Context, ToolError
from offpath.toolkit import Rejected, Toolbox


def screen(hooks, arguments):
    asyncio.run(Toolbox(hooks=hooks).screen("refund", arguments, Context(tenant="acme")))


def test_each_hook_sees_the_request_and_cannot_change_it():
    seen = []

    def redact(request):
        request.arguments["card"]["number"] = "…"

    async def note(request):
        seen.append((request.name, request.arguments, request.ctx.tenant))

    arguments = {"card": {"number": "4111"}}
    screen([redact, note], arguments)
    assert seen == [("refund", {"card": {"number": "4111"}}, "acme")]
    assert arguments == {"card": {"number": "4111"}}


def refuse(request):
    raise ToolError("Not on Sundays.")


async def crash(request):
    raise KeyError(request.arguments["card"])


@pytest.mark.parametrize(
    ("hook", "model_view"),
    [
        (refuse, "Not on Sundays."),
        (lambda request: False, "not allowed"),
        (crash, "internal error"),
        (lambda request: crash(request), "internal error"),
        (lambda request: next(iter(())), "internal error"),
    ],
)
def test_a_hook_that_refuses_or_fails_stops_the_call(hook, model_view, caplog):
    later = []
    with pytest.raises(Rejected, match=model_view) as caught:
        screen([hook, later.append], {"card": "s3cret"})
    assert caught.value.code == "refused"
    assert not later
    assert "s3cret" not in caught.value.message + caplog.text
