"""Tunes a process's file limit and garbage collector for serving."""

import gc
import resource
from contextlib import suppress


def prepare_to_serve() -> None:
    """Call once everything is imported."""
    # Thousands of streams or calls need more sockets than the usual 1,024. macOS refuses the hard limit itself.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (10_240, 65_536, hard):
        if wanted > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    # Modules never become garbage, and work in flight mostly frees itself: collect less, and less often.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
