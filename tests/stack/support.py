import os
import re
import sys
from contextlib import suppress

import httpx2
import psutil

from tests.harness import Api, wait_until
from tests.harness.ports import unused_port
from tests.harness.process import Process

OFFPATH = [sys.executable, "-m", "offpath"]
READY = "Offpath is ready."


def clean_env(**extra):
    outside = ("OFFPATH_", "OTEL_", "GEMINI_", "GOOGLE_", "OPENAI_", "FORCE_COLOR", "TTY_")
    return {name: value for name, value in os.environ.items() if not name.startswith(outside)} | extra


def answers(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False, verify=False).status_code == 200


class Command(Process):
    """An offpath command, run in `folder`."""

    def __init__(self, folder, *arguments, env=None):
        folder.mkdir(exist_ok=True)
        log_file = folder / f"{len(list(folder.glob('*.log')))}.log"
        self.folder = folder
        super().__init__([*OFFPATH, *map(str, arguments)], clean_env(**(env or {})), log_file)

    def wait_for(self, text):
        def printed():
            alive, log = self.alive, self.log
            assert alive or text in log, log
            return text in log

        wait_until(printed, repr(text))

    def left_behind(self):
        """The live processes that work in the command's folder or below it, as all of its own do."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if f"{process.cwd()}/".startswith(f"{self.folder.resolve()}/"):
                    found.append(process)
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Up(Command):
    def __init__(self, folder, *arguments, env=None):
        port = unused_port()
        super().__init__(folder, "up", "--port", port, *arguments, env=env)
        self.url = f"http://127.0.0.1:{port}"
        self.api = Api(self.url)

    def address(self, label):
        return re.search(rf"^  {label} +(\S+)", self.log, re.MULTILINE)[1]

    def child(self, role):
        """The process of a role, or of the server for "redis"."""
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                if role in child.cmdline() or (role == "redis" and child.name().endswith("-server")):
                    return child
        return None

    def __exit__(self, *_):
        self.api.close()
        self.kill()
