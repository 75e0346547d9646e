"""The only code that knows Redis. Each change of state is one Lua operation behind a typed method."""

from offpath.store.channel import Refused, StoreUnavailable
from offpath.store.store import Store

__all__ = ["Refused", "Store", "StoreUnavailable"]
