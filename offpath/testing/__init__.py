"""Aids for testing with no live model. Importing this package needs no test framework."""

from importlib import import_module
from typing import TYPE_CHECKING

from offpath.testing.replies import Ask, Fail, Raw, Say
from offpath.testing.request import Request

if TYPE_CHECKING:
    from offpath.testing.stand_in import Script, StandIn

__all__ = ["Ask", "Fail", "Raw", "Request", "Say", "Script", "StandIn"]

if not TYPE_CHECKING:

    def __getattr__(name):
        # On first use, since every pytest run imports this package for its plugin.
        if name not in __all__:
            raise AttributeError(f"module 'offpath.testing' has no attribute {name!r}")
        return getattr(import_module("offpath.testing.stand_in"), name)
