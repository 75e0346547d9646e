"""Ports for servers that bind them a while after they are chosen.

A port that the system picks can be given to another test meanwhile. So each of pytest's workers counts through a block
of its own, below the range that the system picks from.
"""

import itertools
import os
import random
from contextlib import suppress

from offpath.errors import SetupError
from offpath.net.ports import free_port

_BLOCK = 2000
_FIRST = 10_000 + _BLOCK * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 11)
_numbers = itertools.count(random.SystemRandom().randrange(_BLOCK))  # Two runs at once start apart.


def unused_port():
    while True:
        with suppress(SetupError):
            return free_port("127.0.0.1", _FIRST + next(_numbers) % _BLOCK)
