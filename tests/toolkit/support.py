"""Ways to build and run tools without a stack."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import pytest
import uvloop

from offpath import jsontext
from offpath.settings import Settings
from offpath.toolkit import Context, Outcome, Rejected, Runner, Toolbox, load_toolbox
from offpath.toolkit.definitions.functions import FunctionTool
from offpath.toolkit.options import Options, checked


def as_tool(function: Callable[..., Any], **options: Any) -> FunctionTool:
    return FunctionTool(function, checked(Options, {"description": "A tool."} | options), "a test")


def taking(hint: Any) -> FunctionTool:
    """A tool whose one argument, `value`, has this hint."""

    def function(value): ...

    function.__annotations__ = {"value": hint}
    return as_tool(function)


def rejection(tool: Any, arguments: Any) -> Rejected:
    with pytest.raises(Rejected) as caught:
        tool.validate(arguments)
    return caught.value


def result_of(outcome: Outcome) -> Any:
    assert outcome.status == "succeeded", outcome
    return jsontext.loads(outcome.result)


async def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.005)


class Bench:
    """A toolbox, and the runner that a worker would hold for it."""

    def __init__(self, toolbox: Toolbox | None = None, **settings: Any) -> None:
        self.settings = Settings(**settings)
        self.toolbox = toolbox or load_toolbox(self.settings)

    def run(self, scenario: Callable[[], Awaitable[Any]]) -> Any:
        async def main() -> Any:
            async with Runner(self.toolbox, self.settings) as self.runner:
                return await scenario()

        return uvloop.run(main())

    async def call(self, name: str, arguments: Any = None, ctx: Context | None = None) -> Outcome:
        tool, arguments = self.toolbox.tools[name], arguments or {}
        return await self.runner.run(tool, tool.validate(arguments), ctx or Context())

    def once(self, name: str, arguments: Any = None, ctx: Context | None = None) -> Outcome:
        return self.run(lambda: self.call(name, arguments, ctx))

    async def start(self, name: str, arguments: Any = None) -> tuple[asyncio.Task[Outcome], Context, str]:
        """Returns once the tool has reported progress, with what it reported."""
        reports: list[str] = []
        ctx = Context(on_progress=reports.append)
        task = asyncio.create_task(self.call(name, arguments, ctx))
        await until(lambda: reports or task.done())
        assert reports, task.result()
        return task, ctx, reports[0]

    async def cancel(self, task: asyncio.Task[Outcome], ctx: Context) -> None:
        ctx.mark_cancelled()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


def bench_of(function: Callable[..., Any], **settings: Any) -> Bench:
    return Bench(Toolbox({"tool": as_tool(function, name="tool")}), **settings)
