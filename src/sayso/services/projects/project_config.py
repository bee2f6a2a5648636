"""A project's config: one flat object with the fields of the project, its origin, the sinks and the channels."""

import math
from functools import cache

from msgspec.structs import replace
from pydantic import ValidationError

from sayso.channels import CHANNELS
from sayso.domain.access import User
from sayso.domain.project import Project, ProjectConfig
from sayso.origins import ORIGINS
from sayso.origins.base import ResumeError
from sayso.plugins import PluginSettings, UnavailablePlugin, check_address
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import MAX_NAME_LENGTH, convert_validation_error
from sayso.services.core import authorization
from sayso.services.core.change_log import record_change
from sayso.services.core.context import Context
from sayso.services.evidence import log_publishing
from sayso.services.projects.config_changes import conceal_value, describe_changes, get_setting_values
from sayso.sinks import SINKS, get_project_sink, get_sink_destination, is_same_sink
from sayso.sinks.base import SinkError
from sayso.store.engine.change_notifier import get_unpause_topic
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import jobs, notifications, projects, users

# A client may send back the object that it read.
_READ_ONLY_FIELDS = frozenset({"id", "plugin", "secretsSet"})


def _list_settings_models(origin: str) -> list[type[PluginSettings]]:
    return [
        ORIGINS[origin].settings,
        *(sink.settings for sink in SINKS.values()),
        *(channel.settings for channel in CHANNELS.values()),
    ]


@cache
def _get_field_names(origin: str) -> frozenset[str]:
    return ProjectConfig.get_field_aliases().union(
        *(model.get_field_aliases() for model in _list_settings_models(origin))
    )


@cache
def _get_secret_names(origin: str) -> frozenset[str]:
    return frozenset().union(*(model.get_secret_names() for model in _list_settings_models(origin)))


def _get_public_names(origin: str) -> frozenset[str]:
    return _get_field_names(origin) - _get_secret_names(origin)


def serialize_public_settings(project: Project) -> JsonObject:
    """Return the settings as a configuration event may hold them."""
    public_names, values = _get_public_names(project.origin), get_setting_values(project)
    return {name: conceal_value(name, value, public_names) for name, value in values.items()}


def serialize_config(project: Project) -> JsonObject:
    """List secrets by name only. An uninstalled plugin's values are omitted, since any of them may be a secret."""
    secret_names = _get_secret_names(project.origin)
    public_names = _get_public_names(project.origin)
    values = project.config.dump_by_alias() | {
        name: value for name, value in project.values.items() if name in public_names
    }
    return {
        "id": project.id,
        "plugin": project.origin,
        **values,
        "secretsSet": sorted(secret_names & set(project.values)),
    }


async def get_administered_project(db: Database, user: User, project_id: str) -> Project:
    return await db.read_without_snapshot(lambda tx: authorization.get_administered_project(tx, user, project_id))


async def update_config(ctx: Context, user: User, project_id: str, overrides: JsonObject) -> Project:
    """Apply `overrides`. An omitted field keeps its value; null or a blank string clears it."""

    def save_config(tx: Transaction) -> Project:
        before = authorization.get_administered_project(tx, user, project_id, lock=True)
        project = validate_config(ctx, before.id, before.origin, before.resume_secret, before.values, overrides)
        has_same_redaction = project.config.redaction_settings == before.config.redaction_settings
        stale_since = before.listings_stale_since if has_same_redaction else tx.now
        project = replace(project, rules=before.rules, listings_stale_since=stale_since)
        _check_secret_destinations(before, project, overrides)
        assignee = project.config.default_assignee_user_id
        if assignee != before.config.default_assignee_user_id and assignee != get_default_assignee(tx, project):
            raise InvalidFieldError("defaultAssigneeUserId", "must be a user who can decide in this project")
        projects.update_project(tx, project)
        settings_models, public_names = _list_settings_models(project.origin), _get_public_names(project.origin)
        for change in describe_changes(tx, before, project, settings_models, public_names):
            record_change(tx, user, project.id, change)
        if before.config.paused and not project.config.paused:
            jobs.reschedule_resume_jobs(tx, project.id)
            tx.changed_topics[get_unpause_topic(project.id)] = None
        tx.changed_topics[project.id] = None
        if any(_is_changed(channel.settings, before.values, project.values) for channel in CHANNELS.values()):
            notifications.reschedule_failed_queues(tx, project.id)
        log_publishing.reschedule_publishing(tx, before, project)
        if not is_same_sink(before, project):
            jobs.redirect_evidence(tx, project.id, get_sink_destination(project) or jobs.LOCAL_DESTINATION)
        if _is_changed(ORIGINS[project.origin].settings, before.values, project.values) and isinstance(
            ORIGINS.resolve(project.origin, before), UnavailablePlugin
        ):
            jobs.reschedule_resume_jobs(tx, project.id)
        return project

    return await ctx.db.write(save_config)


def _is_changed(model: type[PluginSettings], before: JsonObject, after: JsonObject) -> bool:
    return any(before.get(name) != after.get(name) for name in model.get_field_aliases())


async def probe_sink(ctx: Context, user: User, project_id: str) -> str | None:
    """Return an error message, or None if the sink accepts writes."""
    project = await get_administered_project(ctx.db, user, project_id)
    sink = get_project_sink(project)
    try:
        await sink.probe(project.get_settings(sink.settings), ctx.outbound)
    except SinkError as error:
        return error.message
    return None


async def probe_origin(ctx: Context, user: User, project_id: str) -> str | None:
    """Return an error message, or None if the origin responds."""
    project = await get_administered_project(ctx.db, user, project_id)
    origin = ORIGINS.resolve(project.origin, project)
    try:
        await origin.probe(project.get_settings(origin.settings), ctx.outbound)
    except ResumeError as error:
        return error.result.error
    return None


def validate_config(
    ctx: Context, project_id: str, origin: str, resume_secret: str, saved_values: JsonObject, overrides: JsonObject
) -> Project:
    """Merge `overrides` into `saved_values`. Raise InvalidFieldError unless the result is complete and allowed.

    A plugin that is missing or rejects its saved settings does not block a change to other settings, such as a pause.
    """
    _check_field_names(overrides)
    merged = saved_values | {name: value for name, value in overrides.items() if name in _get_field_names(origin)}
    values = {name: value for name, value in merged.items() if not _is_blank(value)}
    # A blank field must not disable the sink, which would release the decisions that wait for it.
    if "evidenceSinkType" in saved_values:
        values.setdefault("evidenceSinkType", saved_values["evidenceSinkType"])
    config = ProjectConfig.parse(values)
    is_new_sink = config.evidence_sink_type != saved_values.get("evidenceSinkType")
    sink = (
        SINKS.get_or_raise("evidenceSinkType", config.evidence_sink_type)
        if is_new_sink
        else SINKS[config.evidence_sink_type]
    )
    active_models = [ORIGINS[origin].settings, sink.settings, *(channel.settings for channel in CHANNELS.values())]
    if sink.keeps_events_in_database and (config.erase_after_days or math.inf) < config.retention_days:
        raise InvalidFieldError(
            "eraseAfterDays", "must be at least the evidence retention, while the database holds the only copy"
        )
    normalized_values = config.dump_by_alias()
    for model in _list_settings_models(origin):
        try:
            if model not in active_models:
                _validate_partial_settings(model, values)
                continue
            settings = model.parse(values)
        except Exception:  # A plugin's validator can raise anything.
            if not saved_values or _is_changed(model, saved_values, values) or (is_new_sink and model is sink.settings):
                raise
            continue
        if model is sink.settings and (is_new_sink or _is_changed(model, saved_values, values)):
            sink.check_allowed(settings, ctx.outbound)
        normalized_values |= settings.dump_by_alias()
        for field, url in settings.addresses().items():
            check_address(ctx.outbound.policy, field, url)
    return Project(
        project_id,
        origin,
        resume_secret,
        {name: normalized_values.get(name, value) for name, value in values.items()},
        config,
    )


def _check_secret_destinations(before: Project, after: Project, overrides: JsonObject) -> None:
    """Require a secret to be resubmitted when its destination changes.

    Otherwise an admin could read a write-only secret by pointing its URL at a server that they control.
    """
    for model in _list_settings_models(after.origin):
        retained_secret_names = sorted((model.get_secret_names() & after.values.keys()) - overrides.keys())
        if not retained_secret_names:
            continue
        if model.get_secret_destinations(before.values) not in (None, model.get_secret_destinations(after.values)):
            raise InvalidFieldError(
                retained_secret_names[0], "must be entered again, or cleared, when its address changes"
            )


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _check_field_names(overrides: JsonObject) -> None:
    """Reject unknown fields. Another origin's fields are ignored, because one form can serve all origins."""
    for name in overrides:
        if name not in _READ_ONLY_FIELDS and not any(name in _get_field_names(origin) for origin in ORIGINS):
            raise InvalidFieldError(name[:MAX_NAME_LENGTH], "is not a setting")


def _validate_partial_settings(model: type[PluginSettings], values: JsonObject) -> None:
    """Validate the settings of a sink that is not in use. Missing fields are allowed, but invalid values are not."""
    try:
        model.model_validate(values)
    except ValidationError as error:
        for error_details in error.errors():
            if error_details["type"] != "missing":
                raise convert_validation_error(error_details) from None


def get_default_assignee(tx: Transaction, project: Project) -> str | None:
    """Return None also if the configured user can no longer decide in `project`."""
    user_id = project.config.default_assignee_user_id
    return user_id if user_id and users.can_user_decide(tx, user_id, project.id) else None
