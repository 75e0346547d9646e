"""Real processes for tests: Redis, APIs and workers, with a stand-in model and a webhook receiver."""

from .client import Api
from .cluster import Cluster
from .receiver import Receiver
from .waiting import wait_until

__all__ = ["Api", "Cluster", "Receiver", "wait_until"]
