"""Runs one attempt of a call, on the event loop, in a thread or in another process."""

import asyncio
import inspect
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from offpath.toolkit.context import Context
from offpath.toolkit.isolation import Processes
from offpath.toolkit.lifespans import open_lifespans
from offpath.toolkit.outcome import Outcome, failure, raised, returned
from offpath.toolkit.threads import Threads
from offpath.toolkit.tool import Tool
from offpath.toolkit.toolbox import Toolbox, is_cancellation

if TYPE_CHECKING:
    from offpath.settings import Settings


class Runner:
    """Holds the lifespans and connections open. Timeouts, retries and limits are the caller's job."""

    def __init__(self, toolbox: Toolbox, settings: "Settings") -> None:
        self.state: Any = None
        self._toolbox = toolbox
        self._max_result_bytes = settings.max_result_bytes
        self._threads = Threads(2 * settings.thread_slots)  # Turns and batches each have that many slots.
        self._in_threads: set[asyncio.Future[Any]] = set()
        self._processes = Processes(settings.model_copy(update={"mcp": []}))  # No servers started for nothing.
        self._processes_with_mcp = Processes(settings)
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self.state = await open_lifespans(self._toolbox.lifespans, stack)
            for connection in self._toolbox.connections:
                await stack.enter_async_context(connection())
            stack.push_async_callback(self._processes.aclose)
            stack.push_async_callback(self._processes_with_mcp.aclose)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        for future in self._in_threads:
            future.cancel()
        await self._stack.aclose()

    async def run(
        self, tool: Tool, validated: dict[str, Any], arguments: Any, ctx: Context, isolate: bool = False
    ) -> Outcome:
        """Never raises for a tool's fault.

        To stop it, call `ctx.mark_cancelled()` and cancel the task. A coroutine or a process ends, and CancelledError
        propagates. A thread cannot be stopped, so its late outcome is awaited and returned.
        """
        if isolate or tool.runs_in == "process":
            processes = self._processes_with_mcp if tool.needs_mcp else self._processes
            return await processes.run(tool.name, arguments, ctx)
        return await self.run_in_this_process(tool, validated, ctx)

    async def run_in_this_process(self, tool: Tool, validated: dict[str, Any], ctx: Context) -> Outcome:
        ctx.state = self.state
        try:
            if tool.is_async:
                pending = tool.invoke(validated, ctx)
            else:
                pending = await self._in_thread(tool, validated, ctx)
                if isinstance(pending, Outcome):
                    return pending
            value = await pending
        except BaseException as error:
            if is_cancellation(error):
                raise
            return raised(tool.name, error)
        return returned(value, self._max_result_bytes)

    async def _in_thread(self, tool: Tool, validated: dict[str, Any], ctx: Context) -> Outcome | Awaitable[Any]:
        future = self._threads.submit(partial(self._call_def, tool, validated, ctx))
        self._in_threads.add(future)
        try:
            while True:
                try:
                    return await asyncio.shield(future)
                except asyncio.CancelledError:
                    if future.cancelled() or not ctx.cancelled:  # The process is shutting down.
                        ctx.mark_cancelled()
                        raise
                    if task := asyncio.current_task():
                        task.uncancel()
        finally:
            self._in_threads.discard(future)

    def _call_def(self, tool: Tool, validated: dict[str, Any], ctx: Context) -> Outcome | Awaitable[Any]:
        """A `def` that wraps a coroutine function gives an awaitable, for the loop."""
        if ctx.cancelled:
            return failure("cancelled", "The call was cancelled before it started.")
        try:
            value = tool.invoke(validated, ctx)
        except BaseException as error:
            return raised(tool.name, error)
        return value if inspect.isawaitable(value) else returned(value, self._max_result_bytes)
