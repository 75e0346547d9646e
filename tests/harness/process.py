import os
import signal
import subprocess
from contextlib import suppress


class Process:
    """A child that can be killed, frozen and started again. Its output is kept in one file."""

    def __init__(self, argv, env, log_file):
        self.argv, self.env, self.log_file = argv, env, log_file
        self.start()

    def start(self):
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.argv, env=self.env, cwd=self.log_file.parent, stdout=log, stderr=log, process_group=0
            )

    @property
    def pid(self):
        return self._child.pid

    @property
    def alive(self):
        return self._child.poll() is None

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def signal(self, number):
        self._child.send_signal(number)

    def wait(self):
        return self._child.wait(60)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()
