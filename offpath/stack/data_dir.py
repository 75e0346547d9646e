"""The files that a local stack keeps beside Redis's: its locks and its webhook secret."""

import base64
import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from offpath.errors import SetupError

from .redis_server import private_folder

SECRET_FILE = "webhook-secret"
DEMO_FOLDER = "demo"
CLEAN_UP_SECONDS = 10


@contextmanager
def claim(data_dir: Path) -> Iterator[int]:
    """Keep other stacks out of `data_dir`.

    Yields a second lock, for the processes that may outlive this one. The next stack waits for that one, so
    that two Redis servers never append to one file.
    """
    run = private_folder(data_dir / "run")
    in_use = f"Another offpath is running on {data_dir}. Stop it, or set OFFPATH_DATA_DIR to another folder."
    left_over = f"A Redis server from an earlier run still uses {data_dir}. Stop it first."
    with _lock(run / "parent.lock", 0, in_use), _lock(run / "children.lock", CLEAN_UP_SECONDS, left_over) as lock:
        ignore = data_dir / ".gitignore"
        if not ignore.exists() and set(os.listdir(data_dir)) <= {run.name, DEMO_FOLDER}:  # It holds only our files.
            ignore.write_text("*\n")
        yield lock


def webhook_secret(data_dir: Path) -> str:
    """Return the stack's secret, which is made on first use."""
    path = data_dir / SECRET_FILE
    if not path.exists():
        draft = path.with_suffix(".new")
        with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print("whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(), file=file, flush=True)
            os.fsync(file)
        draft.replace(path)
    return path.read_text().strip()


@contextmanager
def _lock(path: Path, timeout: float, refusal: str) -> Iterator[int]:
    deadline = time.monotonic() + timeout
    with path.open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise SetupError(refusal) from None
                time.sleep(0.05)
        yield file.fileno()
