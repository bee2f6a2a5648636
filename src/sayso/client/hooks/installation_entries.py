"""Adds, finds and removes Sayso's entries in one settings file."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from sayso.client.hooks.agents import AGENTS
from sayso.client.hooks.command import build_hook_command
from sayso.client.hooks.config import MAX_TIMEOUT_SECONDS, get_config_path
from sayso.client.hooks.installation_files import SettingsFile
from sayso.client.hooks.installation_json import append_value, remove_value, replace_value
from sayso.protocol.exact_json import JsonObject

_COMMAND_PATTERN = re.compile(r"/bin/sh -c '.*' sayso-hook ", re.DOTALL)


class InstalledHook(NamedTuple):
    path: Path
    event: str
    group_index: int
    hook_index: int
    matcher: object
    definition: JsonObject


def build_definition(agent_name: str, event: str) -> JsonObject:
    agent = AGENTS[agent_name]
    is_before = event == agent.before_event
    definition: JsonObject = {
        "type": "command",
        "command": shlex.join(build_hook_command(agent_name, get_config_path(agent_name))),
        # The agent's timeout exceeds every timeout that the hook can have. Changing the hook's therefore cannot let
        # an open session time out first, and does not invalidate Codex's trust.
        "timeout": agent.compute_timeout(MAX_TIMEOUT_SECONDS if is_before else 0),
    }
    if agent_name == "gemini":
        # Gemini CLI expands $NAME anywhere in its settings. Each $ is inside single quotes, so '' hides it from that.
        return {"name": "sayso"} | definition | {"command": re.sub(r"\$(?=[\w{])", "$''", definition["command"])}
    return definition | ({"onFailure": "block"} if is_before else {})


def find_hooks(settings: SettingsFile) -> list[InstalledHook]:
    return [
        InstalledHook(settings.path, event, group_index, hook_index, group.get("matcher"), definition)
        for event, group_index, group in settings.iter_groups()
        for hook_index, definition in enumerate(group.get("hooks", []))
        if _COMMAND_PATTERN.match(str(definition.get("command")))
    ]


def add_hooks(agent_name: str, settings: SettingsFile) -> None:
    """Update Sayso's entries at their present indexes, and append those that are missing."""
    agent = AGENTS[agent_name]
    retained_events = set()
    for hook in reversed(find_hooks(settings)):
        if hook.event in retained_events or hook.event not in agent.events or hook.matcher != agent.matcher:
            _remove_hook(agent_name, settings, hook)
            continue
        retained_events.add(hook.event)
        if hook.definition != (definition := build_definition(agent_name, hook.event)):
            json_path = ("hooks", hook.event, hook.group_index, "hooks", hook.hook_index)
            settings.text = replace_value(settings.text, json_path, definition)
    if "hooks" not in settings.parse():
        settings.text = append_value(settings.text, (), {}, "hooks")
    for event in agent.events:
        if event not in settings.parse()["hooks"]:
            settings.text = append_value(settings.text, ("hooks",), [], event)
        if event not in retained_events:
            group = {"matcher": agent.matcher, "hooks": [build_definition(agent_name, event)]}
            settings.text = append_value(settings.text, ("hooks", event), group)


def remove_hooks(agent_name: str, settings: SettingsFile) -> None:
    for hook in reversed(find_hooks(settings)):
        _remove_hook(agent_name, settings, hook)


def _remove_hook(agent_name: str, settings: SettingsFile, hook: InstalledHook) -> None:
    """Also remove the containers that become empty."""
    group_path = ("hooks", hook.event, hook.group_index)
    settings.text = remove_value(settings.text, (*group_path, "hooks", hook.hook_index))
    events = settings.parse()["hooks"]
    groups = events[hook.event]
    # Codex stores trust by index, so removing a group would make it skip the user's later hooks.
    if groups[hook.group_index]["hooks"] or (agent_name == "codex" and hook.group_index < len(groups) - 1):
        return
    settings.text = remove_value(settings.text, group_path)
    if len(groups) == 1:
        settings.text = remove_value(settings.text, ("hooks", hook.event))
        if len(events) == 1:
            settings.text = remove_value(settings.text, ("hooks",))
