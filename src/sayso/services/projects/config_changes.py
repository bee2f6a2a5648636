"""Describes a change of a project's config for the signed log, and for Activity with the settings pages' labels."""

import re
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from functools import cache

from sayso.domain.project import Project, ProjectConfig
from sayso.evidence.configuration_events import ConfigurationEventType, get_setting_subject
from sayso.outbound.urls import get_url_origin
from sayso.plugins import PluginSettings
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.models import ApiModel
from sayso.services.core.change_log import Change
from sayso.sinks import SINKS, get_project_sink
from sayso.store.engine.database import Transaction
from sayso.store.queries import users

_URL_QUERY_PATTERN = re.compile(r'\?\S+=[^"]*')  # A URL's query may hold a credential.
_MAX_VALUE_LENGTH = 200
_UNITS_BY_SUFFIX = {"sla": "minute", "Minutes": "minute", "Hours": "hour", "Days": "day"}
# These are not write-only, but may hold or match a credential.
_SENSITIVE_NAMES = frozenset({"redactPatterns", "evidenceSinkS3AccessKeyId"})
_SWITCH_ENTRIES = {
    ("paused", True): "Paused the project",
    ("paused", False): "Lifted the pause",
    ("archived", True): "Archived the project",
    ("archived", False): "Restored the project",
}


@cache
def _get_titles(model: type[ApiModel]) -> dict[str, str]:
    return {name: schema.get("title", name) for name, schema in model.model_json_schema()["properties"].items()}


def get_setting_values(project: Project) -> JsonObject:
    """Return every setting by its wire name, including defaults and secrets."""
    return project.config.dump_by_alias() | project.values


def conceal_value(name: str, value: object, public_names: Set[str]) -> object:
    """Return what a configuration event may hold of a setting. A URL's path and query can be credentials."""
    if value in (None, "", []):
        return None
    if name in public_names and name not in _SENSITIVE_NAMES:
        if isinstance(value, bool | int | float) or name in ("name", "redactNames"):
            return value
        if isinstance(value, str) and "://" not in value:
            return value
        if isinstance(value, str) and re.fullmatch(r"https?://\S+", value, re.IGNORECASE):
            with suppress(ValueError):
                return {"origin": get_url_origin(value)}
    return {"hidden": True}


def _get_event_type(name: str, new_value: object) -> ConfigurationEventType:
    if name == "paused":
        return "project_paused" if new_value else "project_unpaused"
    is_sink_setting = any(name in sink.settings.get_field_aliases() for sink in SINKS.values())
    return "sink_changed" if is_sink_setting or name == "evidenceSinkType" else "settings_changed"


def describe_changes(
    tx: Transaction,
    before: Project,
    after: Project,
    settings_models: Sequence[type[PluginSettings]],
    public_names: Set[str],
) -> Iterator[Change]:
    """Yield a change for each changed field. Not even the text for admins has secrets or URL queries."""
    titles = {name: title for model in (*settings_models, ProjectConfig) for name, title in _get_titles(model).items()}
    old_values, new_values = get_setting_values(before), get_setting_values(after)
    for name in sorted(old_values.keys() | new_values.keys()):
        old_value, new_value, label = old_values.get(name), new_values.get(name), f"“{titles.get(name, name)}”"
        if old_value == new_value:
            continue
        if isinstance(new_value, bool) and (name, new_value) in _SWITCH_ENTRIES:
            text = _SWITCH_ENTRIES[name, new_value]
        elif new_value in (None, "", []):
            text = f"Cleared {label}"
        elif name not in public_names:
            text = f"Set {label}, a secret"
        elif old_value in (None, "", []):
            text = f"Set {label} to {_format_value(tx, after, name, new_value)}"
        else:
            old_text, new_text = _format_value(tx, before, name, old_value), _format_value(tx, after, name, new_value)
            text = f"Changed {label} from {old_text} to {new_text}"
        old_public, new_public = (conceal_value(name, value, public_names) for value in (old_value, new_value))
        is_concealed = isinstance(old_public, dict) or isinstance(new_public, dict)
        reader_text = f"Changed {label}" if is_concealed and new_public is not None else text
        data = {"field": name, "from": old_public, "to": new_public}
        yield Change(_get_event_type(name, new_value), get_setting_subject(name), data, reader_text, text)


def _format_value(tx: Transaction, project: Project, name: str, value: object) -> str:
    if name == "defaultAssigneeUserId":
        user = users.get_user(tx, str(value))
        return user.decider.display if user else "a removed user"
    if name == "evidenceSinkType":
        return f"“{get_project_sink(project).title}”"
    if isinstance(value, bool):
        return "Yes" if value else "No"
    text = _URL_QUERY_PATTERN.sub("?…", dumps(value).decode())[:_MAX_VALUE_LENGTH]
    unit = next((unit for suffix, unit in _UNITS_BY_SUFFIX.items() if name.endswith(suffix)), None)
    return f"{text} {unit}{'' if value == 1 else 's'}" if unit and isinstance(value, int | float) else text
