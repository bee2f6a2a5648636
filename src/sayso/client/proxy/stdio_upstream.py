"""An upstream server that runs as a child process."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from sayso.client.proxy.messages import MAX_MESSAGE_BYTES, Message, parse_upstream_message, split_batch
from sayso.client.proxy.upstream import (
    OVERSIZED_MESSAGE_REASON,
    SHUTDOWN_STEP_SECONDS,
    ServerIdentity,
    UpstreamError,
    UpstreamListener,
    build_server_name,
)

_LAUNCHER_PATTERN = re.compile(r"(npx|bunx|uvx?|pipx|node|deno|bun|python[\d.]*)(\.exe|\.cmd)?")
_LAUNCHER_FLAGS = ("-y", "--yes", "-m", "-q", "-u", "run")
_PROGRAM_PATTERN = re.compile(r"[@\w./][@\w./-]*")


def describe_command(command: list[str]) -> str:
    """Return the program's name and, for a launcher, what it runs. Any other argument could be a secret."""
    program = Path(command[0]).name
    target = next((argument for argument in command[1:] if argument not in _LAUNCHER_FLAGS), "")
    if _LAUNCHER_PATTERN.fullmatch(program) and _PROGRAM_PATTERN.fullmatch(target):
        return f"{program} {'/'.join(target.split('/')[-3:])}"
    return program


def _build_child_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.upper().startswith("SAYSO_")}


class StdioUpstream:
    def __init__(self, command: list[str], label: str) -> None:
        self._command, self._environment = command, _build_child_environment()
        self._write_lock = threading.Lock()
        name = build_server_name(label or describe_command(command), command)
        self.identity = ServerIdentity(name, self._environment, str(Path.cwd()))

    def start(self, listener: UpstreamListener) -> None:
        try:
            # In its own process group, so that `close` also ends the server that a launcher such as npx has started.
            self._process = subprocess.Popen(
                self._command,
                executable=shutil.which(self._command[0]),  # On Windows, this finds npx.cmd.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            raise UpstreamError(f"Cannot start {self._command[0]!r}: {error.strerror}.") from None
        self._reader = threading.Thread(target=self._read_messages, args=(listener,), daemon=True)
        self._reader.start()
        threading.Thread(target=self._watch_process, args=(listener,), daemon=True).start()

    def _read_messages(self, listener: UpstreamListener) -> None:
        assert self._process.stdout
        try:
            while line := self._process.stdout.readline(MAX_MESSAGE_BYTES + 1):
                if len(line) > MAX_MESSAGE_BYTES:  # The request that it answers is unknown, and would stay open.
                    listener.handle_upstream_exit(OVERSIZED_MESSAGE_REASON)
                    return
                for text in split_batch(line) or [line]:
                    listener.handle_upstream_message(parse_upstream_message(text))
        finally:
            if not self._wait_for_exit():
                listener.handle_upstream_exit("The upstream server closed its output.")

    def _watch_process(self, listener: UpstreamListener) -> None:
        """The output alone does not show an exit, because a descendant can keep the pipe open."""
        exit_code = self._process.wait()
        self._reader.join(SHUTDOWN_STEP_SECONDS)
        cause = f"was ended by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"
        listener.handle_upstream_exit(f"The upstream server {cause}.")

    def send(self, message: Message) -> None:
        assert self._process.stdin
        with self._write_lock, suppress(OSError, ValueError):  # `_watch_process` reports the exit.
            self._process.stdin.write(message.line + b"\n")
            self._process.stdin.flush()

    def close(self) -> None:
        """Close the server's input, then send SIGTERM, then SIGKILL."""
        assert self._process.stdin
        # A writer holds the lock for as long as the server does not read.
        if self._write_lock.acquire(timeout=SHUTDOWN_STEP_SECONDS):
            with suppress(OSError):
                self._process.stdin.close()
            self._write_lock.release()
            self._wait_for_exit()
        if sys.platform == "win32":
            self._process.kill()
        else:
            for signal_number in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal_number)
                self._wait_for_exit()
        self._reader.join(SHUTDOWN_STEP_SECONDS)

    def _wait_for_exit(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SHUTDOWN_STEP_SECONDS)
        return self._process.returncode is not None
