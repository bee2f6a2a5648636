"""Builds the command line that an agent runs as its hook."""

import os
import sys

from sayso.client.hooks.exit_codes import ANSWERED, BLOCKED

LAUNCHER_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "launcher.py")

# An agent runs the call unless the hook denies it or exits with 2 and a message. Python cannot guarantee that when it
# is missing, broken or killed, so a shell maps every exit code but the hook's own two to a denial.
_SUPERVISOR_SCRIPT = "; ".join(
    [
        "trap : PIPE",
        'deny() { echo "This did not run, because the Sayso hook $1. Run: sayso hook status" >&2; exit 2; }',
        # Python reads these two even with -I, and would load another environment's packages.
        "unset PYTHONEXECUTABLE __PYVENV_LAUNCHER__",
        'trap "kill \\$!; wait; deny was\\ stopped" HUP INT QUIT TERM',
        "exec 3<&0",
        # In the background, because a shell defers its traps while a foreground command runs.
        '"$@" <&3 & wait $!',
        f"code=$?; case $code in {ANSWERED}) exit 0;; {BLOCKED}) exit 2;; esac",
        # An agent that cannot write all of its input treats that as a hook error, and runs the call.
        "command -p cat >/dev/null",
        'deny "failed with exit code $code"',
    ]
)


def build_hook_command(agent: str, config_path: str | os.PathLike[str]) -> list[str]:
    """Return the argv for all events of the agent named `agent`. Its settings take `shlex.join` of it.

    With -I, Python ignores the working directory and the PYTHON* variables.
    """
    python_argv = [sys.executable, "-I", LAUNCHER_PATH, agent, os.path.abspath(config_path)]
    return ["/bin/sh", "-c", _SUPERVISOR_SCRIPT, "sayso-hook", *python_argv]
