"""Runs an approved command with this process's streams and signals, and reports its exit code."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import typer

from sayso.client.gated_call import GatedCall
from sayso.protocol.invisible import escape_line

# With these, the command could report its own result, approve requests or forge callbacks.
_CREDENTIAL_VARIABLES = ("SAYSO_API_KEY", "SAYSO_TOKEN", "SAYSO_RESUME_SECRET")
_KEYBOARD_SIGNALS = ("SIGINT", "SIGQUIT")
_FORWARDED_SIGNALS = (*_KEYBOARD_SIGNALS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def run_command(call: GatedCall, argv: list[str]) -> int:
    """Return the exit code that a shell would: 126 or 127 if the command cannot start, and 128 + N after signal N."""
    environment = {name: value for name, value in os.environ.items() if name not in _CREDENTIAL_VARIABLES}
    forwarder = _SignalForwarder()
    try:
        # Inherited descriptors stay open, for arguments such as <(…). Python's own are not inheritable.
        process = subprocess.Popen(
            argv, env=environment | {"SAYSO_APPROVAL_ID": call.approval_id or ""}, close_fds=False
        )
    except (OSError, UnicodeError) as error:
        exit_code = 127 if isinstance(error, FileNotFoundError) else 126
        typer.echo(escape_line(f"sayso: cannot start {argv[0]}: {getattr(error, 'strerror', error)}"), err=True)
        call.report("failed", f"The command could not start (exit code {exit_code})")
        return exit_code
    forwarder.attach(process)
    return_code = process.wait()
    exit_code = return_code if return_code >= 0 else 128 - return_code
    call.report("failed" if exit_code else "succeeded", f"Exit code {exit_code}")
    return exit_code


class _SignalForwarder:
    """Handles the signals from before the command starts until this process exits, so that none loses the result."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._pending_signals: list[int] = []
        for name in _FORWARDED_SIGNALS:
            # A signal that is ignored, as under nohup, must stay ignored in the command.
            if (number := getattr(signal, name, None)) and signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._forward)

    def attach(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        for number in self._pending_signals:
            process.send_signal(number)

    def _forward(self, number: int, _frame: object) -> None:
        if self._process is None:
            self._pending_signals.append(number)
        # The terminal sends Ctrl-C to the command too, and many programs abort their cleanup on a second one.
        elif not (signal.Signals(number).name in _KEYBOARD_SIGNALS and _is_in_foreground()):
            self._process.send_signal(number)


def _is_in_foreground() -> bool:
    if os.name == "nt":
        return True
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
