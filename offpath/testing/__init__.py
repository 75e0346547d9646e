"""Aids for testing with no live model. Importing this package needs no test framework."""

from offpath.testing.replies import Ask, Fail, Raw, Say
from offpath.testing.request import Request
from offpath.testing.stand_in import Script, StandIn

__all__ = ["Ask", "Fail", "Raw", "Request", "Say", "Script", "StandIn"]
