"""A private PostgreSQL server that syncs every commit."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.harness import BenchmarkError, Stack


def find_programs(given: Path | None) -> Path:
    """The folder that holds initdb: the given one, the one on PATH, or the newest of Debian's."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    folders = [given] if given else [*os.get_exec_path(), *debian]
    if initdb := shutil.which("initdb", path=os.pathsep.join(map(str, folders))):
        return Path(initdb).resolve().parent
    raise BenchmarkError("Found no initdb. Install PostgreSQL, or name the folder of its programs with --postgres.")


async def start(stack: Stack, programs: Path) -> str:
    """Start a server as part of `stack`, and return its URL. Like Offpath's Redis, it listens on a Unix socket."""
    data = stack.folder / "postgres"
    data.mkdir(mode=0o700)
    owner: dict[str, Any] = {}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        os.chown(data, nobody.pw_uid, nobody.pw_gid)
        stack.folder.chmod(0o711)
    initdb = [programs / "initdb", data, "--username=race", "--auth=trust", "--encoding=UTF8", "--locale=C"]
    try:
        subprocess.run(initdb, cwd=data, env=stack.env, capture_output=True, text=True, check=True, **owner)
    except PermissionError as error:
        raise BenchmarkError(f"PostgreSQL's user cannot reach {error.filename}.") from None
    except subprocess.CalledProcessError as error:
        raise BenchmarkError(f"initdb failed: {error.stderr}") from None
    settings = ["listen_addresses=", f"unix_socket_directories={data}", "fsync=on", "synchronous_commit=on"]
    stack.spawn(programs / "postgres", "-D", data, *(f"--{setting}" for setting in settings), cwd=data, **owner)
    probe = [programs / "pg_isready", "--quiet", "--host", data, "--username=race", "--dbname=postgres"]
    await stack.wait_until("PostgreSQL", lambda: subprocess.run(probe, env=stack.env).returncode == 0)
    return f"postgresql://race@/postgres?host={data}"
