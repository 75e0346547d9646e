"""The decorators. They only mark a function: it is examined when its module has loaded and every hint resolves."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack, cast, overload

from offpath.errors import SetupError

F = TypeVar("F", bound=Callable[..., Any])
Role = Literal["tool", "lifespan", "before_call", "around_call"]
_ATTRIBUTE = "__offpath__"


class ToolOptions(TypedDict, total=False):
    """docs/tools.md describes each option."""

    name: str
    description: str
    timeout: float
    retries: int
    idempotent: bool
    concurrency: int | None
    rate: str | None
    queue: str
    chat: bool
    isolate: bool
    approval: bool | Callable[..., object]
    approver: Literal["operator", "user"]
    wait_timeout: float | None
    status: str | Callable[..., str | None] | None


class Mark(NamedTuple):
    role: Role
    options: ToolOptions
    hides: Callable[..., Any] | None  # A marked function of the same name, earlier in the same file.


@overload
def tool(function: F, /, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Unpack[ToolOptions]) -> F | Callable[[F], F]:
    """Let the model request this function. Its type hints and docstring become the declaration."""
    if function is None:
        return lambda function: _marked(function, "tool", options)
    return _marked(function, "tool", options)


def lifespan(function: F) -> F:
    """Run this generator around the life of each process that runs tools. What it yields is `ctx.state`."""
    return _marked(function, "lifespan", {})


def before_call(function: F) -> F:
    """Show this function every request before it runs. It refuses one by raising ToolError."""
    return _marked(function, "before_call", {})


def around_call(function: F) -> F:
    """Run this generator around each attempt of a Python tool. It is shown the request, and the tool's exception."""
    return _marked(function, "around_call", {})


class MarkedTask:
    """Stands for a Celery task, which may be offered twice, and must not be touched before its app is ready."""

    def __init__(self, task: Any) -> None:
        self.__task = task

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__task, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__task(*args, **kwargs)


def is_celery_task(value: object) -> bool:
    """By its type alone, since a task is usually a lazy proxy."""
    task, local = sys.modules.get("celery.app.task"), sys.modules.get("celery.local")
    kinds = (MarkedTask, *([task.Task] if task else ()), *([local.Proxy] if local else ()))
    return issubclass(type(value), kinds)


def mark_of(value: object) -> Mark | None:
    # Statically, since a module may hold lazy proxies that act on any attribute access.
    mark: Mark | None = inspect.getattr_static(value, _ATTRIBUTE, None)
    return mark


def tool_inside_task(value: object) -> Callable[..., Any] | None:
    """The function, if Celery's decorator went above `@tool` and so hid the mark."""
    with suppress(Exception):  # A lazy proxy may stand for anything, or for nothing yet.
        if is_celery_task(value) and not mark_of(value) and hasattr(run := cast(Any, value).run, _ATTRIBUTE):
            return cast(Callable[..., Any], run)
    return None


def place_of(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function.run if isinstance(function, MarkedTask) else function), "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else repr(function)


def _marked(function: F, role: Role, options: ToolOptions) -> F:
    if role == "tool" and is_celery_task(function):
        task = MarkedTask(function)
        setattr(task, _ATTRIBUTE, Mark(role, options, None))
        return cast(F, task)
    if not callable(function) or inspect.isclass(function):
        raise SetupError(f"@{role} goes on a function, and takes options only by keyword")
    if mark_of(function) or not inspect.isfunction(function):
        # A bound method takes no attribute, and a function may be offered twice under different names.
        function = cast(F, functools.update_wrapper(functools.partial(function), function))
    setattr(function, _ATTRIBUTE, Mark(role, options, _hidden_by(function)))
    return function


def _hidden_by(function: Callable[..., Any]) -> Callable[..., Any] | None:
    inner = inspect.unwrap(function)
    earlier: Any = getattr(inner, "__globals__", {}).get(getattr(inner, "__qualname__", None))
    return earlier if mark_of(earlier) and place_of(earlier) != place_of(function) else None
