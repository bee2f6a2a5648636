"""Detects the settings, variables and missing trust that make an agent skip a hook. Agents skip hooks silently."""

import hashlib
import json
import os
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sayso.client.hooks.installation_entries import InstalledHook
from sayso.client.hooks.installation_files import (
    BYTE_ORDER_MARK,
    get_settings_path,
    get_user_directory,
    list_project_directories,
    read_text,
)
from sayso.client.hooks.installation_json import parse_json
from sayso.protocol.errors import SetupError

type Layers = dict[Path, Any]  # Parsed settings files, in order of increasing precedence.

_MACOS_SYSTEM_DIRECTORY = Path("/Library/Application Support")
# Claude Code skips a whole settings file if any value has the wrong type. These are the keys that users often edit.
_CLAUDE_CODE_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "permissions": ("an object", (dict,)),
    "permissions.allow": ("an array", (list,)),
    "permissions.ask": ("an array", (list,)),
    "permissions.deny": ("an array", (list,)),
    "env": ("an object", (dict,)),
    "model": ("a string", (str,)),
    "cleanupPeriodDays": ("a number", (int, float)),
    "disableAllHooks": ("a boolean", (bool,)),
}


def _read_layers(*paths: Path) -> Layers:
    layers = {}
    for path in paths:
        try:
            text = read_text(path).removeprefix(BYTE_ORDER_MARK)
            is_toml = path.suffix == ".toml"
            layers[path] = tomllib.loads(text) if is_toml else parse_json(text.strip() or "{}", allows_comments=True)
        except (OSError, ValueError, RecursionError) as error:
            raise SetupError(f"Cannot parse {path}: {error}.") from None
    return layers


def _get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _get_setting(layers: Layers, *keys: str) -> Any:
    values = (_get_nested(layer, *keys) for layer in reversed(layers.values()))
    return next((value for value in values if value is not None), None)


def _check_switch(layers: Layers, dotted_name: str, disabling_value: bool) -> Iterator[str]:
    keys = dotted_name.split(".")
    if _get_setting(layers, *keys) is disabling_value:
        path = next(path for path in reversed(layers) if _get_nested(layers[path], *keys) is disabling_value)
        yield f"{dotted_name} is {json.dumps(disabling_value)} in {path}, which disables the hook."


def _check_claude_code(hooks: list[InstalledHook]) -> Iterator[str]:
    system_directory = _MACOS_SYSTEM_DIRECTORY / "ClaudeCode" if sys.platform == "darwin" else Path("/etc/claude-code")
    project_path = get_settings_path("claude-code", Path.cwd())
    managed_layers = _read_layers(
        system_directory / "managed-settings.json", *sorted(system_directory.glob("managed-settings.d/*.json"))
    )
    layers = _read_layers(get_settings_path("claude-code"), project_path, project_path.with_suffix(".local.json"))
    for path in dict.fromkeys(hook.path for hook in hooks):
        for dotted_name, (type_name, expected_types) in _CLAUDE_CODE_TYPES.items():
            value = _get_nested(layers[path], *dotted_name.split("."))
            if value is not None and type(value) not in expected_types:
                yield f"Claude Code skips {path}, because {dotted_name} is not {type_name}."
    yield from _check_switch(layers | managed_layers, "disableAllHooks", True)
    yield from _check_switch(managed_layers, "allowManagedHooksOnly", True)
    for name in ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"):
        value = _get_setting(layers | managed_layers, "env", name) or os.environ.get(name, "")
        if str(value).strip().lower() in ("1", "true", "yes", "on"):
            yield f"The variable {name} is set, which disables the hook."


def _check_codex(hooks: list[InstalledHook]) -> Iterator[str]:
    user_layers = _read_layers(Path("/etc/codex/config.toml"), get_user_directory("codex") / "config.toml")
    project_directories = list_project_directories("codex", Path.cwd())
    trusted_directories = [
        directory
        for directory in project_directories
        if (
            _get_setting(user_layers, "projects", str(directory), "trust_level")
            or _get_setting(user_layers, "projects", str(project_directories[0]), "trust_level")
        )
        == "trusted"
    ]
    layers = user_layers | _read_layers(*(directory / ".codex/config.toml" for directory in trusted_directories))
    yield from _check_switch(layers, "features.hooks", False)
    yield from _check_switch(layers, "features.codex_hooks", False)
    yield from _check_switch(_read_layers(Path("/etc/codex/requirements.toml")), "allow_managed_hooks_only", True)
    for hook in hooks:
        event_label = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in hook.event)[1:]
        state_key = f"{hook.path}:{event_label}:{hook.group_index}:{hook.hook_index}"
        state = _get_setting(user_layers, "hooks", "state", state_key)
        if hook.path != get_settings_path("codex") and hook.path.parents[1] not in trusted_directories:
            yield f"Codex does not trust the project {hook.path.parents[1]}. Start codex there, and trust it."
        if _get_nested(state, "enabled") is False:
            yield "The hook is disabled in Codex. Start codex, and enable it under /hooks."
        if _get_nested(state, "trusted_hash") != _hash_codex_hook(hook, event_label):
            yield "Codex skips the hook until you trust it. Start codex, and trust each Sayso hook under /hooks."


def _hash_codex_hook(hook: InstalledHook, event_label: str) -> str:
    """Return the hash that Codex stores when its user trusts this definition."""
    identity = {"event_name": event_label, "matcher": hook.matcher, "hooks": [{"async": False} | hook.definition]}
    serialized = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(serialized.encode(errors='replace')).hexdigest()}"


def _check_gemini(hooks: list[InstalledHook]) -> Iterator[str]:
    system_directory = _MACOS_SYSTEM_DIRECTORY / "GeminiCli" if sys.platform == "darwin" else Path("/etc/gemini-cli")
    system_path = Path(os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or system_directory / "settings.json")
    defaults_path = os.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system_path.with_name("system-defaults.json")
    user_layers, system_layers = (
        _read_layers(Path(defaults_path), get_settings_path("gemini")),
        _read_layers(system_path),
    )
    if not _is_trusted_by_gemini(user_layers | system_layers):
        yield f"Gemini CLI runs no hook in {Path.cwd()} until you trust it. Start gemini there, and trust the folder."
    layers = user_layers | _read_layers(get_settings_path("gemini", Path.cwd())) | system_layers
    yield from _check_switch(layers, "hooksConfig.enabled", False)
    for path, layer in layers.items():
        disabled_names = _get_nested(layer, "hooksConfig", "disabled")
        if isinstance(disabled_names, list) and any(hook.definition.get("name") in disabled_names for hook in hooks):
            yield f"hooksConfig.disabled in {path} lists the hook."


def _is_trusted_by_gemini(layers: Layers) -> bool:
    trust_variable = os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")
    if os.environ.get("GEMINI_RESTRICTED_MODE") == "true" or trust_variable == "false":
        return False
    if trust_variable == "true" or _get_setting(layers, "security", "folderTrust", "enabled") is False:
        return True
    path = Path(
        os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or get_user_directory("gemini") / "trustedFolders.json"
    )
    rules = _read_layers(path)[path]
    matching_levels = {
        rule_path: level
        for rule_path, level in (rules.items() if isinstance(rules, dict) else ())
        if Path.cwd().is_relative_to((Path(rule_path).parent if level == "TRUST_PARENT" else Path(rule_path)).resolve())
    }
    return matching_levels.get(max(matching_levels, key=len, default="")) in ("TRUST_FOLDER", "TRUST_PARENT")


AGENT_CHECKS = {"claude-code": _check_claude_code, "codex": _check_codex, "gemini": _check_gemini}
