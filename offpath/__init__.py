"""Offpath runs the function calls a model asks for, off the request path."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from offpath.toolkit.context import Context
    from offpath.toolkit.decorators import around_call, before_call, lifespan, tool
    from offpath.toolkit.exceptions import Defer, Retry, ToolError
    from offpath.toolkit.grounding.grounded import Grounded

__all__ = ["Context", "Defer", "Grounded", "Retry", "ToolError", "around_call", "before_call", "lifespan", "tool"]

if not TYPE_CHECKING:

    def __getattr__(name):
        # On first use, so that the command line starts without Pydantic.
        if name not in __all__:
            raise AttributeError(f"module 'offpath' has no attribute {name!r}")
        return getattr(import_module("offpath.toolkit"), name)
