"""A running `sayso serve --demo`."""

import re
import subprocess
import sys
from contextlib import contextmanager

from harness.instance import build_environment
from harness.waiting import wait_until


class Demo:
    """`directory` is the process's working, home and temporary directory, so it contains any file left behind."""

    def __init__(self, parent_directory):
        self.directory = parent_directory / "home"
        self.directory.mkdir()
        self._log_path = parent_directory / "demo.log"

    @contextmanager
    def run(self, program=(sys.executable, "-m", "sayso"), **settings):
        command = [*program, "serve", "--demo", "--port", "0"]
        environment = build_environment(TMPDIR=str(self.directory), HOME=str(self.directory), **settings)
        with (
            self._log_path.open("w") as log,
            subprocess.Popen(command, cwd=self.directory, env=environment, stdout=log, stderr=log) as self.process,
        ):
            try:
                yield self
            finally:
                self.process.kill()
        assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def link(self):
        return wait_until(lambda: re.search(r"(http://\S+)\n", self.log), 60)[1]

    def stop(self, signal_number):
        self.process.send_signal(signal_number)
        return self.process.wait(60)
