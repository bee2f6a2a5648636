"""Determines whether an agent that starts in the working directory would run the hook, and whether that would work."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sayso.client.hooks.agents import AGENTS
from sayso.client.hooks.config import get_config_path, read_config
from sayso.client.hooks.installation_entries import InstalledHook, build_definition, find_hooks
from sayso.client.hooks.installation_files import SettingsFile, list_settings_paths
from sayso.client.hooks.installation_probes import probe_hook_process, probe_server
from sayso.client.hooks.status_agents import AGENT_CHECKS
from sayso.protocol.errors import SetupError


class HookStatus(NamedTuple):
    paths: list[Path]  # The settings files that have the hook.
    problems: list[str]


def get_hook_status(agent_name: str, *, runs_probes: bool = True) -> HookStatus:
    hooks, problems = [], []
    for path in list_settings_paths(agent_name, Path.cwd()):
        try:
            settings = SettingsFile.read(agent_name, path)
        except SetupError as error:
            problems.append(str(error))
            continue
        hooks += (file_hooks := find_hooks(settings))
        if file_hooks:
            problems += _check_entries(agent_name, settings, file_hooks)
    paths = list(dict.fromkeys(hook.path for hook in hooks))
    if not hooks:
        # The unparsable file of an agent for which Sayso was never set up is not a problem of the hook.
        return HookStatus(paths, problems if get_config_path(agent_name).exists() else [])
    if agent_name == "codex" and len(paths) > 1:
        problems.append("Codex runs each of these hooks, and so asks more than once. Run: sayso hook install codex")
    try:
        problems += AGENT_CHECKS[agent_name](hooks)
    except SetupError as error:
        problems.append(str(error))
    if runs_probes:
        try:
            probe_server(read_config(get_config_path(agent_name)))
            probe_hook_process(agent_name)
        except SetupError as error:
            problems.append(f"Every call is denied. {error}")
    return HookStatus(paths, list(dict.fromkeys(problems)))


def _check_entries(agent_name: str, settings: SettingsFile, hooks: list[InstalledHook]) -> Iterator[str]:
    """The installed command is compared and never run, because a project's settings may come from anyone."""
    agent, remedy = AGENTS[agent_name], f"Run `sayso hook install {agent_name}` again."
    if settings.has_byte_order_mark and not settings.settings_format.allows_byte_order_mark:
        yield f"The agent cannot parse {settings.path}, which starts with a byte order mark. {remedy}"
    for event, _, group in settings.iter_groups() if agent_name != "gemini" else ():  # It skips only that hook.
        if any(hook.get("type") == "command" and "command" not in hook for hook in group.get("hooks", [])):
            yield f"The agent skips {settings.path}, because a hook in hooks.{event} has no command."
    if sorted(hook.event for hook in hooks) != sorted(agent.events):
        yield f"{settings.path} must have the hook once for each of {', '.join(agent.events)}. {remedy}"
    for hook in hooks:
        if interpreter := _find_missing_interpreter(hook):
            yield f"Every call is denied, because the interpreter {interpreter} is missing. {remedy}"
        elif (hook.matcher, hook.definition) != (agent.matcher, build_definition(agent_name, hook.event)):
            yield f"The hook in {settings.path} was edited, or is from another installation of Sayso. {remedy}"


def _find_missing_interpreter(hook: InstalledHook) -> str | None:
    with suppress(ValueError, IndexError):
        argv = shlex.split(hook.definition["command"])
        interpreter = argv[argv.index("sayso-hook") + 1]
        return None if os.access(interpreter, os.X_OK) else interpreter
    return None
