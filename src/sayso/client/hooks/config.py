"""The hook's configuration file. It holds the project key, so only its owner can read it."""

import json
import os
from typing import TYPE_CHECKING, NamedTuple

from sayso.protocol.errors import SetupError

if TYPE_CHECKING:
    from pathlib import Path

DEFAULT_TIMEOUT_SECONDS = 540
MAX_TIMEOUT_SECONDS = 24 * 3600
_MAX_FILE_BYTES = 1024 * 1024
_JSON_KEYS = ("url", "apiKey", "timeoutSeconds", "gatedTools", "skippedTools")


class HookConfig(NamedTuple):
    url: str
    api_key: str
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    gated_tools: tuple[str, ...] = ()  # Sent although they are read-only. This takes precedence.
    skipped_tools: tuple[str, ...] = ()  # Not sent, like the read-only tools.


def get_config_path(agent: str) -> "Path":
    from pathlib import Path

    config_home = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return (config_home if config_home.is_absolute() else Path.home() / ".config") / "sayso" / "hooks" / f"{agent}.json"


def get_root_cache_path(config_path: str | os.PathLike[str]) -> str:
    return f"{os.path.splitext(config_path)[0]}.root.pem"


def read_config(path: str | os.PathLike[str]) -> HookConfig:
    """Raise SetupError if the file is missing or invalid."""
    try:
        with open(path, "rb") as file:
            return _parse_config(json.loads(file.read(_MAX_FILE_BYTES)))
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Run `sayso hook install` again.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is invalid: {error}. Correct it, or run `sayso hook install` again.") from None


def _parse_config(fields: object) -> HookConfig:
    if not isinstance(fields, dict):
        raise ValueError("it must be a JSON object")
    if unknown_keys := fields.keys() - _JSON_KEYS:
        raise ValueError(f"{min(unknown_keys)} is not one of {', '.join(_JSON_KEYS)}")
    for key in ("url", "apiKey"):  # For a blank value, the client would use the agent's environment.
        if not isinstance(fields.get(key), str) or not fields[key].strip():
            raise ValueError(f"{key} must be a string that is not blank")
    timeout_seconds = fields.get("timeoutSeconds", DEFAULT_TIMEOUT_SECONDS)
    if type(timeout_seconds) not in (int, float) or not 0 < timeout_seconds <= MAX_TIMEOUT_SECONDS:
        raise ValueError(f"timeoutSeconds must be a number above 0 and at most {MAX_TIMEOUT_SECONDS}")
    gated_tools, skipped_tools = (_parse_names(key, fields.get(key, [])) for key in ("gatedTools", "skippedTools"))
    return HookConfig(fields["url"], fields["apiKey"], timeout_seconds, gated_tools, skipped_tools)


def _parse_names(key: str, names: object) -> tuple[str, ...]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key} must be a list of tool names")
    return tuple(name.strip() for name in names)


def write_config(path: str | os.PathLike[str], config: HookConfig) -> None:
    """Replace the file atomically, because a running agent reads it on every call. Its mode is 0600."""
    import tempfile

    directory = os.path.dirname(os.path.abspath(path))
    os.makedirs(directory, mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=directory, delete_on_close=False) as file:
        file.write(json.dumps(dict(zip(_JSON_KEYS, config, strict=True)), indent=2) + "\n")
        file.close()
        os.replace(file.name, path)
