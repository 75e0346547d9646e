"""Opens and closes the operator's `@lifespan` generators."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any

from offpath.errors import SetupError
from offpath.toolkit.definitions.callables import name_of
from offpath.toolkit.definitions.loading import describe_fault
from offpath.toolkit.results.outcome import log_fault
from offpath.toolkit.running import django_orm
from offpath.toolkit.running.around import as_context_manager


async def open_lifespans(lifespans: list[Callable[[], Any]], stack: AsyncExitStack) -> Any:
    """Returns `ctx.state`: the one value that was yielded, or several mappings merged."""
    values = []
    for function in lifespans:
        try:
            value = await _open(function, stack)
        except (Exception, SystemExit) as error:
            raise SetupError(f"@lifespan {name_of(function)} failed: {describe_fault(error)}") from None
        if value is not None:
            values.append(value)
    if len(values) <= 1:
        return values[0] if values else None
    merged = {key: item for value in values if isinstance(value, Mapping) for key, item in value.items()}
    if not all(isinstance(value, Mapping) for value in values) or len(merged) < sum(map(len, values)):
        raise SetupError("Several @lifespan functions yield a value. Have each yield a dict with keys of its own.")
    return merged


async def _open(function: Callable[[], Any], stack: AsyncExitStack) -> Any:
    manager = as_context_manager(function)
    own = AsyncExitStack()
    with django_orm.blocking_allowed():
        value = await own.enter_async_context(manager) if hasattr(manager, "__aenter__") else own.enter_context(manager)

    async def close() -> None:
        # No exception is thrown in, so the code after a bare `yield` always runs.
        try:
            with django_orm.blocking_allowed():
                await own.aclose()
        except Exception as error:
            log_fault(f"Closing @lifespan {name_of(function)}", error)

    stack.push_async_callback(close)
    return value
