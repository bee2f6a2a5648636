"""Routes for a project's settings and channels. Each section of those pages is a separate form."""

from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from sayso.channels import CHANNELS
from sayso.domain.access import User
from sayso.domain.project import Project, ProjectConfig
from sayso.origins import ORIGINS
from sayso.plugins import UnavailablePlugin
from sayso.protocol.errors import InvalidFieldError
from sayso.request_context import get_context
from sayso.services.delivery.notification_timers import list_enabled_channels
from sayso.services.notifications import dispatch
from sayso.services.projects import project_config, project_management
from sayso.sinks import SINKS, get_project_sink
from sayso.web.dependencies import CsrfCheckedForm, Viewer
from sayso.web.forms.settings_form import SettingControl, attribute_error, build_setting_controls, read_settings
from sayso.web.rendering import FORM_ERRORS, build_redirect, render_page

router = APIRouter()
_PROBES_BY_SECTION = {"origin": project_config.probe_origin, "evidence": project_config.probe_sink}
_ASSIGNEE_FIELD = "defaultAssigneeUserId"


async def _build_assignee_control(
    request: Request, viewer: User, project: Project, control: SettingControl
) -> SettingControl:
    """Return a select of the deciders or, if they are too many, an input for an email."""
    db, assignee_id = get_context(request).db, project.config.default_assignee_user_id
    if (deciders := await project_management.list_deciders(db, viewer, project.id)) is not None:
        return replace(control, options={user.id: user.decider.display for user in deciders})
    assignee = await project_management.find_decider(db, viewer, project.id, assignee_id) if assignee_id else None
    hint = f"{control.hint or ''} Enter their email.".strip()
    return replace(control, hint=hint, display_value=assignee.email if assignee else "")


async def _resolve_assignee(request: Request, viewer: User, project_id: str, reference: str) -> str:
    if assignee := await project_management.find_decider(get_context(request).db, viewer, project_id, reference):
        return assignee.id
    raise InvalidFieldError(_ASSIGNEE_FIELD, "must be a user who can decide in this project")


async def _build_sections(request: Request, viewer: User, project: Project) -> dict[str, list[SettingControl]]:
    controls = build_setting_controls(ProjectConfig)
    assignee_control = await _build_assignee_control(request, viewer, project, controls[_ASSIGNEE_FIELD])
    # Without an option for an uninstalled sink, the browser would select another, and saving would switch to it.
    current_sink = get_project_sink(project)
    sink_titles = {plugin.name: plugin.title for plugin in [*SINKS.values(), current_sink]}
    sink_control = replace(controls["evidenceSinkType"], options=sink_titles)
    if isinstance(current_sink, UnavailablePlugin):
        sink_control = replace(
            sink_control, hint=f"{current_sink.reason} No decision is released until a sink has stored it."
        )
    return {
        "general": [
            controls["name"],
            controls["description"],
            controls["sla"],
            controls["approvalValidityMinutes"],
            assignee_control,
            controls["remindAfterMinutes"],
            controls["retryWindowHours"],
        ],
        "origin": list(build_setting_controls(ORIGINS[project.origin].settings).values()),
        "evidence": [
            sink_control,
            controls["retentionDays"],
            controls["eraseAfterDays"],
            controls["checkpointMinutes"],
            controls["sendConfigurationEvents"],
        ],
        "redaction": [
            controls["redactDefaults"],
            *(
                replace(controls[name], is_multiline=True, is_line_list=True)
                for name in ("redactNames", "redactPatterns")
            ),
        ],
        "switches": [controls["archived"], controls["paused"]],
        **{name: list(build_setting_controls(channel.settings).values()) for name, channel in CHANNELS.items()},
        **{f"sink {name}": list(build_setting_controls(sink.settings).values()) for name, sink in SINKS.items()},
    }


@router.get("/projects/{project_id}/settings")
@router.get("/projects/{project_id}/channels")
async def show_settings(request: Request, viewer: Viewer, project_id: str) -> Response:
    return await _render_settings(request, viewer, project_id)


@router.post("/projects/{project_id}/settings")
@router.post("/projects/{project_id}/channels")
async def save_settings(request: Request, viewer: Viewer, form: CsrfCheckedForm, project_id: str) -> Response:
    ctx, section = get_context(request), form.get("section", "")
    sections = await _build_sections(
        request, viewer, await project_config.get_administered_project(ctx.db, viewer, project_id)
    )
    submitted_controls = sections.get(section, []) + sections.get(f"sink {form.get('evidenceSinkType')}", [])
    try:
        overrides = read_settings(submitted_controls, form)
        if reference := overrides.get(_ASSIGNEE_FIELD):
            overrides[_ASSIGNEE_FIELD] = await _resolve_assignee(request, viewer, project_id, reference)
        await project_config.update_config(ctx, viewer, project_id, overrides)
    except FORM_ERRORS as error:
        return await _render_settings(
            request, viewer, project_id, form=form, error=attribute_error(error, submitted_controls)
        )
    if "test" in form:
        run_probe = _PROBES_BY_SECTION.get(section, partial(dispatch.send_test_notification, name=section))
        return await _render_settings(
            request, viewer, project_id, probe_errors={section: await run_probe(ctx, viewer, project_id)}
        )
    # The fragment scrolls to the saved section, which shows the confirmation.
    section_id = quote(section)
    return build_redirect(request, f"/projects/{project_id}/{_get_tab_name(request)}?saved={section_id}#{section_id}")


def _get_tab_name(request: Request) -> str:
    return request.url.path.rpartition("/")[2]


async def _render_settings(request: Request, viewer: User, project_id: str, **values: Any) -> Response:
    ctx = get_context(request)
    project = await project_config.get_administered_project(ctx.db, viewer, project_id)
    default_values = {
        "project": project,
        "sections": await _build_sections(request, viewer, project),
        "probe_errors": {},
        "saved_section": request.query_params.get("saved") if request.method == "GET" else None,
        "origin": ORIGINS[project.origin],
        "sinks": SINKS,
        "channels": CHANNELS,
        "enabled_channels": list_enabled_channels(ctx, project),
        "failures": await dispatch.list_channel_failures(ctx, viewer),
    }
    return await render_page(request, f"project/{_get_tab_name(request)}.html", **default_values | values)
