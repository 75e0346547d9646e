"""Runs one attempt of a call in this process: an `async def` tool on the event loop, any other in a thread."""

import asyncio
import concurrent.futures
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from offpath.toolkit.context import Context
from offpath.toolkit.greenlets import run_in_greenlet, wait_in_greenlet
from offpath.toolkit.lifespans import open_lifespans
from offpath.toolkit.outcome import Outcome, failure, raised, returned
from offpath.toolkit.threads import Threads
from offpath.toolkit.tool import Tool
from offpath.toolkit.toolbox import Toolbox, is_cancellation

if TYPE_CHECKING:
    from offpath.settings import Settings


class Stopped(asyncio.CancelledError):
    """The attempt was cancelled, as opposed to its code having raised CancelledError."""


class Ending(NamedTuple):
    outcome: Outcome
    error: BaseException | None = None  # What the tool raised.


STOPPED = Ending(failure("cancelled", "The call was cancelled."), Stopped())
Attempt = Callable[[], Ending]
Wait = Callable[[Awaitable[Any]], Any]


class Runner:
    """Holds the lifespans and connections open. Timeouts, retries and limits are the caller's job."""

    def __init__(self, toolbox: Toolbox, settings: "Settings") -> None:
        self.state: Any = None
        self._toolbox = toolbox
        self._max_result_bytes = settings.max_result_bytes
        self._threads = Threads()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self.state = await open_lifespans(self._toolbox.lifespans, stack)
            for connection in self._toolbox.connections:
                await stack.enter_async_context(connection())
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    async def run(
        self,
        tool: Tool,
        validated: dict[str, Any],
        ctx: Context,
        around: Callable[[Attempt], Ending] = lambda attempt: attempt(),
    ) -> Outcome:
        """Never raises for a tool's fault. `around` makes the attempt, in the tool's own thread or task.

        To stop it, call `ctx.mark_cancelled()` and cancel the task. A coroutine ends, and CancelledError propagates.
        A thread cannot be stopped, so its late outcome is awaited and returned.
        """
        ctx.state = self.state

        def attempt(wait: Wait) -> Ending:
            return STOPPED if ctx.cancelled else around(partial(self._attempt, tool, validated, ctx, wait))

        if tool.is_async:
            ending = await run_in_greenlet(partial(attempt, _wait_on_loop))
        else:
            ending = await self._in_thread(attempt, ctx)
        if ending is STOPPED:
            raise asyncio.CancelledError
        return ending.outcome

    def _attempt(self, tool: Tool, validated: dict[str, Any], ctx: Context, wait: Wait) -> Ending:
        try:
            value = tool.invoke(validated, ctx)
            if inspect.isawaitable(value):  # A plain `def` may wrap a coroutine function.
                value = wait(value)
        except Stopped:
            return STOPPED
        except BaseException as error:
            return Ending(raised(tool.name, error), error)
        return Ending(returned(value, self._max_result_bytes))

    async def _in_thread(self, attempt: Callable[[Wait], Ending], ctx: Context) -> Ending:
        loop = asyncio.get_running_loop()
        coroutines: list[concurrent.futures.Future[Any]] = []

        def wait(awaitable: Awaitable[Any]) -> Any:
            coroutines.append(asyncio.run_coroutine_threadsafe(_caught(awaitable), loop))
            if ctx.cancelled:
                coroutines[-1].cancel()
            try:
                value, error = coroutines[-1].result()
            except concurrent.futures.CancelledError:
                raise Stopped from None
            if error:
                raise error
            return value

        running = self._threads.run(partial(attempt, wait))
        while True:
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                for coroutine in coroutines:
                    coroutine.cancel()
                if running.cancelled() or not ctx.cancelled:  # The process is shutting down.
                    ctx.mark_cancelled()
                    raise
                if task := asyncio.current_task():
                    task.uncancel()


def _wait_on_loop(awaitable: Awaitable[Any]) -> Any:
    try:
        return wait_in_greenlet(awaitable)
    except BaseException as error:
        if is_cancellation(error):
            raise Stopped from None
        raise


async def _caught(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """SystemExit would leave the event loop."""
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error
