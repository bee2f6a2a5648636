"""Identifies the installed distribution, `sayso` or `sayso-client`, and builds install commands for messages."""

import json
import shlex
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from typing import Any

SERVER_PYTHON_VERSION = "3.14"
_CLIENT_DIRECTORY = "clients/python"


def is_server_installed() -> bool:
    """Check the metadata, not the modules: an editable install of the client has the server's modules on its path."""
    return any(metadata.distributions(name="sayso"))


def get_distribution() -> metadata.Distribution:
    return metadata.distribution("sayso" if is_server_installed() else "sayso-client")


def build_extra_install_command(extra: str) -> str:
    """Return the command that adds `extra` when it is run in a checkout.

    It does not name the installation's source, because API responses can include it.
    """
    path = "." if is_server_installed() else f"./{_CLIENT_DIRECTORY}"
    if (tool_extras := _read_uv_tool_extras()) is not None:
        # A tool's environment has no pip, and uv removes the extras that the command does not repeat.
        python_version = f"{sys.version_info.major}.{sys.version_info.minor}"
        return f"uv tool install --python {python_version} '{path}{_format_extras([*tool_extras, extra])}'"
    # Without -e, pip would replace an editable install, such as the one that `make` creates, with a copy.
    installer = "pip install" if "-packages" in __file__ else "pip install -e"
    return f"{installer} '{path}[{extra}]'"


def format_server_install_instructions() -> str:
    """Return instructions to install the server as a uv tool. Their last line is the command."""
    tool_extras = _read_uv_tool_extras()
    extras = _format_extras(tool_extras or []) if is_server_installed() else ""
    command = ["uv", "tool", "install", "--python", SERVER_PYTHON_VERSION]
    if tool_extras is not None and not is_server_installed():
        command.append("--force")  # The client's tool owns the `sayso` executable.
    source_url = _find_server_source_url()
    command.append(f"sayso{extras} @ {source_url}" if source_url else f".{extras}")
    location = "" if source_url else " in Sayso's checkout"
    return (
        f"To install the server, run the command below{location}. "
        f"Then use the `sayso` in the directory that `uv tool dir --bin` prints.\n  {shlex.join(command)}"
    )


def _find_server_source_url() -> str | None:
    """Derive the server's URL from this installation's `direct_url.json` (PEP 610), or return None."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname  # Slow to import, and needed only for an error message.

    direct_url: dict[str, Any] = json.loads(get_distribution().read_text("direct_url.json") or "{}")
    url, subdirectory = direct_url.get("url", "").rstrip("/"), direct_url.get("subdirectory", "").rstrip("/")
    if not is_server_installed():
        if subdirectory.endswith(_CLIENT_DIRECTORY):
            subdirectory = subdirectory.removesuffix(_CLIENT_DIRECTORY).rstrip("/")
        elif url.endswith(f"/{_CLIENT_DIRECTORY}"):
            url = url.removesuffix(f"/{_CLIENT_DIRECTORY}")
        else:
            return None  # The client's wheel and sdist do not contain the server.
    if not url or (url.startswith("file:") and not Path(url2pathname(urlsplit(url).path)).exists()):
        return None
    if vcs_info := direct_url.get("vcs_info"):
        url = f"{vcs_info['vcs']}+{url}@{vcs_info['commit_id']}"
    return f"{url}#subdirectory={subdirectory}" if subdirectory else str(url)


def _read_uv_tool_extras() -> list[str] | None:
    """Return the extras that `uv tool install` was called with, or None if this is not Sayso's tool environment."""
    try:
        tool = tomllib.loads(Path(sys.prefix, "uv-receipt.toml").read_text("utf-8"))["tool"]["requirements"][0]
        return list(tool.get("extras", [])) if tool["name"] in ("sayso", "sayso-client") else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _format_extras(extras: list[str]) -> str:
    return f"[{','.join(sorted(set(extras)))}]" if extras else ""
