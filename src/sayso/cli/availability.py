"""Explains why a server command cannot run in this installation."""

import sys
from importlib.util import find_spec

from sayso.distribution import SERVER_PYTHON_VERSION, format_server_install_instructions, is_server_installed

# `sayso-client` does not contain `sayso.cli.server`, so the names are listed here.
_DATABASE_COMMANDS = frozenset({"serve", "backup", "restore", "migrate", "rotate-key", "doctor", "user", "export"})
SERVER_COMMANDS = _DATABASE_COMMANDS | {"verify", "receiver"}
# The root's pyproject.toml omits these on Python versions for which they have no build.
_NATIVE_MODULES = ("cel_expr_python", "cmarkgfm")


def check_command_available(command_name: str, arguments: list[str]) -> None:
    """Exit with install instructions if the command needs another distribution or Python version."""
    if command_name in SERVER_COMMANDS and not is_server_installed():
        reason = f"`sayso {command_name}` is in the server's distribution, `sayso`, and this is `sayso-client`."
    elif command_name in _DATABASE_COMMANDS and "--help" not in arguments and not all(map(find_spec, _NATIVE_MODULES)):
        reason = (
            f"The server needs Python {SERVER_PYTHON_VERSION}: "
            "cel-expr-python and cmarkgfm have no build for a later version."
        )
    else:
        return
    sys.exit(f"sayso: {reason}\n{format_server_install_instructions()}")
