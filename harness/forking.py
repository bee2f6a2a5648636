"""Runs the `sayso` command in a fork of a process that has already imported it, which saves over a second per run."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(["harness.preloaded"])


def enable_warm_caches():
    """Make the fork server import `harness.warm_caches` too. This has no effect after the first fork."""
    _FORK_CONTEXT.set_forkserver_preload(["harness.preloaded", "harness.warm_caches"])


def _run_sayso_main(arguments, environment, prelude, directory, stream_paths):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    flags = (os.O_RDONLY, os.O_WRONLY | os.O_APPEND, os.O_WRONLY | os.O_APPEND)
    for descriptor, (path, flag) in enumerate(zip(stream_paths, flags, strict=True)):
        os.dup2(os.open(path, flag), descriptor)
    sys.stdin, sys.argv = os.fdopen(0), ["sayso", *arguments]
    exec(f"{prelude}\nimport sayso.cli; sayso.cli.main()", {})


class ForkedProcess:
    """The subset of `subprocess.Popen` that tests use. `stream_paths` are the files for stdin, stdout and stderr."""

    def __init__(self, arguments, environment, prelude, stream_paths):
        self._process = _FORK_CONTEXT.Process(
            target=_run_sayso_main, args=(arguments, environment, prelude, Path.cwd(), stream_paths)
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def send_signal(self, signal_number):
        if self.poll() is None:
            os.kill(self.pid, signal_number)

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            self._process.kill()
            raise subprocess.TimeoutExpired("sayso", timeout)
        return self.poll()
