"""A third-party server process, as a context manager."""

import subprocess
from contextlib import suppress

import psutil

from harness.instance import build_environment
from harness.waiting import is_listening, wait_until


class Process:
    def __init__(self, command, port, directory, **settings):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.directory = directory
        self._command = [str(part) for part in command]
        self._settings = settings
        self._log_path = directory / f"process-{port}.log"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return self._log_path.read_text()

    def start(self):
        with self._log_path.open("a") as log:
            env = build_environment(**self._settings)
            self.process = subprocess.Popen(self._command, cwd=self.directory, env=env, stdout=log, stderr=log)
        wait_until(lambda: self.process.poll() is not None or not self.port or is_listening(self.port), 120)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children(recursive=True):
                child.kill()
        self.process.kill()
        self.process.wait()
