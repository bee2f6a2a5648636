"""Installs and uninstalls an agent's hook, so that the agent runs it exactly once for each call."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from sayso.client.hooks.config import HookConfig, get_config_path, get_root_cache_path, read_config, write_config
from sayso.client.hooks.installation_entries import add_hooks, find_hooks, remove_hooks
from sayso.client.hooks.installation_files import SettingsFile, get_settings_path, list_settings_paths, replace_file
from sayso.client.hooks.installation_probes import probe_hook_process, probe_server
from sayso.client.hooks.pending_calls import get_state_directory
from sayso.protocol.errors import SetupError

type Scope = Literal["user", "project"]


def install_hook(agent_name: str, scope: Scope, url: str, api_key: str, timeout_seconds: float | None) -> list[str]:
    """Return what was done, for the user. Nothing is written unless every check passes."""
    config_path = get_config_path(agent_name)
    previous_config = HookConfig(url, api_key)
    messages = []
    try:
        previous_config = read_config(config_path)
    except SetupError:
        if config_path.exists():
            messages.append(f"{config_path} was invalid and is reset. Set any gatedTools and skippedTools again.")
    config = previous_config._replace(
        url=url, api_key=api_key, timeout_seconds=timeout_seconds or previous_config.timeout_seconds
    )
    probe_server(config)
    probe_hook_process(agent_name)
    # Read after the probes, which take time, so that a change by a running agent is not overwritten.
    target = SettingsFile.read(agent_name, _get_scope_path(agent_name, scope))
    write_config(config_path, config)
    # Claude Code and Gemini CLI run identical commands once, so every installation gets the present command.
    installations = {target.path: target} | _find_installations(agent_name)
    _write_index(agent_name, installations)
    for path, settings in installations.items():
        if not (covering_path := _find_covering_path(agent_name, path, installations)):
            add_hooks(agent_name, settings)
            settings.write()
            messages.append(f"The hook is installed in {path}.")
        elif find_hooks(settings):
            remove_hooks(agent_name, settings)
            settings.write()
            messages.append(f"Removed the hook from {path}, because Codex would also run the one in {covering_path}.")
        else:
            messages.append(f"{path} was not changed, because the hook in {covering_path} applies to this project.")
    is_key_replaced = (previous_config.url, previous_config.api_key) != (url, api_key)
    messages.append(
        f"The URL and key {'were replaced, for every scope,' if is_key_replaced else 'are'} in {config_path}. "
        f"A call waits up to {config.timeout_seconds:g} seconds for a decision."
    )
    if scope == "project":
        messages.append("The hook names paths on this machine, so do not commit it.")
    return messages


def uninstall_hook(agent_name: str, scope: Scope | None) -> list[str]:
    """Without `scope`, remove the hook from the user's settings and the present project's."""
    messages = []
    paths = [_get_scope_path(agent_name, scope)] if scope else list_settings_paths(agent_name, Path.cwd())
    for settings in [SettingsFile.read(agent_name, path) for path in paths]:
        if find_hooks(settings):
            remove_hooks(agent_name, settings)
            settings.write()
            messages.append(f"Removed the hook from {settings.path}.")
    messages = messages or [f"The hook is not installed in {' or '.join(map(str, paths))}."]
    if installations := _find_installations(agent_name):
        _write_index(agent_name, installations)
        return [*messages, f"The key is kept for the hook in {', '.join(map(str, installations))}."]
    _get_index_path(agent_name).unlink(missing_ok=True)
    Path(get_root_cache_path(get_config_path(agent_name))).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(get_state_directory(get_config_path(agent_name)))  # It can hold edited commands and file content.
    with suppress(FileNotFoundError):
        get_config_path(agent_name).unlink()
        messages.append(f"Deleted the key in {get_config_path(agent_name)}. Restart any open session of the agent.")
    return messages


def _get_scope_path(agent_name: str, scope: Scope) -> Path:
    return get_settings_path(agent_name, Path.cwd() if scope == "project" else None)


def _find_covering_path(agent_name: str, path: Path, installed_paths: Iterable[Path]) -> Path | None:
    """Return an installation that Codex loads whenever it loads `path`. Codex would run both, and ask twice."""
    if agent_name != "codex" or path.resolve() == get_settings_path(agent_name).resolve():
        return None
    if path.parent.name != ".codex" or path.parents[1] == Path.home():
        return None  # The user's settings for another value of CODEX_HOME.
    outer_paths = list_settings_paths(agent_name, path.parents[1])[:-1]
    return next((outer_path for outer_path in outer_paths if outer_path in installed_paths), None)


def _get_index_path(agent_name: str) -> Path:
    """The index lists the settings files that have the hook, because those of other projects share its key."""
    return get_config_path(agent_name).with_suffix(".installations.json")


def _write_index(agent_name: str, paths: Iterable[Path]) -> None:
    replace_file(_get_index_path(agent_name), json.dumps(sorted(map(str, paths))).encode())


def _find_installations(agent_name: str) -> dict[Path, SettingsFile]:
    paths = list_settings_paths(agent_name, Path.cwd())
    with suppress(OSError, ValueError, TypeError):
        paths += [Path(path) for path in json.loads(_get_index_path(agent_name).read_bytes())]
    installations = {}
    for path in paths:
        with suppress(SetupError):  # The agent does not load such a file either.
            if find_hooks(settings := SettingsFile.read(agent_name, path)):
                installations[path] = settings
    return installations
