"""Memory that a worker shares with one tool process. It can be read while that process is stalled, or dead."""

import faulthandler
import mmap
import os
import re
import tempfile
import threading
from enum import IntEnum

MAX_SLOTS = 2**20
_BEAT, _THREAD_BEAT, _ON_LOOP, _FIRST_SLOT = range(4)
_STAGE, _WITHDRAWN, _THREAD, _WORDS_PER_SLOT = range(4)
_SIZE = 8 * (_FIRST_SLOT + MAX_SLOTS * _WORDS_PER_SLOT)  # Only the pages in use take memory.
_CRASHED_THREAD = re.compile(r"^Current thread (0x[0-9a-f]+).*\n((?:  .*\n)*)", re.MULTILINE)


class Stage(IntEnum):
    SENT = 0
    CHECKING = 1  # Validators, hooks and rules may be running. They can be run again.
    STARTED = 2  # The tool's own code has begun.


class Board:
    """Each side writes its own word and then reads the other's, so a request is never both started and withdrawn."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = _new_file() if descriptor is None else descriptor
        self._memory = mmap.mmap(self.descriptor, _SIZE)
        self._words = memoryview(self._memory).cast("Q")
        self._fence = threading.Lock()  # A memory barrier: stops the CPU from moving the read before the write.

    def close(self) -> None:
        self._words.release()
        self._memory.close()
        os.close(self.descriptor)

    # The tool process's side.

    def beat(self) -> None:
        self._words[_BEAT] += 1

    def beat_from_thread(self) -> None:
        self._words[_THREAD_BEAT] += 1

    def set_on_loop(self, slot: int | None) -> None:
        self._words[_ON_LOOP] = 0 if slot is None else slot + 1

    def enter(self, slot: int, stage: Stage) -> bool:
        """Returns whether the request may go on."""
        self._words[_word(slot, _THREAD)] = threading.get_ident()
        return not self._write_then_read(_word(slot, _STAGE), stage, _word(slot, _WITHDRAWN))

    def record_crashes(self) -> None:
        os.lseek(self.descriptor, _SIZE, os.SEEK_SET)
        faulthandler.enable(self.descriptor)

    # The worker's side.

    @property
    def beats(self) -> int:
        return self._words[_BEAT]

    @property
    def thread_beats(self) -> int:
        """These continue while the event loop is blocked, and stop only if other code holds the GIL."""
        return self._words[_THREAD_BEAT]

    @property
    def on_loop(self) -> int | None:
        """The request whose code holds the event loop."""
        return self._words[_ON_LOOP] - 1 if self._words[_ON_LOOP] else None

    def clear(self, slot: int) -> None:
        self._words[_word(slot, _STAGE)] = self._words[_word(slot, _WITHDRAWN)] = 0

    def stage(self, slot: int) -> Stage:
        return Stage(self._words[_word(slot, _STAGE)])

    def thread(self, slot: int) -> int:
        return self._words[_word(slot, _THREAD)]

    def withdraw(self, slot: int) -> Stage:
        """Keep the request from going past the stage that this returns."""
        return Stage(self._write_then_read(_word(slot, _WITHDRAWN), 1, _word(slot, _STAGE)))

    def crash(self) -> tuple[int | None, str]:
        """The thread that crashed, and its frames."""
        found = _CRASHED_THREAD.search(os.pread(self.descriptor, 2**20, _SIZE).decode(errors="replace"))
        return (int(found[1], 16), found[2].rstrip()) if found else (None, "")

    def _write_then_read(self, own: int, value: int, other: int) -> int:
        with self._fence:
            self._words[own] = value
        with self._fence:
            return self._words[other]


def _word(slot: int, field: int) -> int:
    return _FIRST_SLOT + slot * _WORDS_PER_SLOT + field


def _new_file() -> int:
    if hasattr(os, "memfd_create"):  # A container may have no writable folder.
        descriptor = os.memfd_create("offpath-board")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _SIZE)
    return descriptor
