"""The rule editor. Every button submits the whole draft, which is rendered again as entered until it is saved."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response

from sayso.domain import rule_builder
from sayso.domain.access import User
from sayso.domain.project import Project
from sayso.domain.rules import MAX_RULES, Rule
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.models import MAX_NAME_LENGTH
from sayso.request_context import get_context
from sayso.services.projects import project_config, rule_management, rule_preview
from sayso.web import rule_form, rule_views
from sayso.web.dependencies import CsrfCheckedForm, Viewer
from sayso.web.rendering import FORM_ERRORS, build_redirect, render_page
from sayso.web.rule_form import ComparisonRow, RuleRow

router = APIRouter()


@router.get("/projects/{project_id}/rules")
async def show_rules(request: Request, viewer: Viewer, project_id: str) -> Response:
    db, query = get_context(request).db, request.query_params
    project = await project_config.get_administered_project(db, viewer, project_id)
    rows, focus_id = [rule_form.build_row(rule) for rule in project.rules.rules], None
    approval_id, action = query.get("fromApproval", ""), query.get("action", "")[:MAX_NAME_LENGTH]
    if approval_id or action:
        comparisons = [rule_builder.build_action_comparison(action)]
        if approval_id:
            comparisons = await rule_preview.suggest_condition(db, viewer, project_id, approval_id)
        focus_id = f"rules.{len(rows)}.name"
        rows.append(_build_suggested_row(comparisons, {row.name for row in rows}))
    version = str(project.rules.version)
    return await _render_editor(request, viewer, project, rows, approval_id, version=version, focus_id=focus_id)


def _build_suggested_row(comparisons: list[rule_builder.Comparison], used_names: set[str]) -> RuleRow:
    row = RuleRow(when=rule_builder.format_condition(comparisons) if comparisons else "")
    rule_form.open_in_builder(row)
    row.comparisons = row.comparisons or [ComparisonRow()]
    action, _ = rule_builder.split_action(comparisons)
    if action and action.isprintable() and action not in used_names:
        row.name = action
    return row


@router.post("/projects/{project_id}/rules")
async def edit_rules(request: Request, viewer: Viewer, form: CsrfCheckedForm, project_id: str) -> Response:
    db, rows, version = get_context(request).db, rule_form.read_rows(form), form.get("version", "")
    project = await project_config.get_administered_project(db, viewer, project_id)
    values: dict[str, Any] = {"version": version, "saved": False, "focus_id": None}
    try:
        match form.get("do", "").split():
            case ["save", *replaced_versions]:
                # After a conflict, a button names the version that the draft is to replace.
                draft = rule_form.parse_draft(rows, next(iter(replaced_versions), version), project.rules)
                await rule_management.save_rules(get_context(request), viewer, project_id, draft)
                return build_redirect(request, f"/projects/{project_id}/rules?saved")
            case ["replay"]:
                draft = rule_form.parse_draft(rows, version, project.rules)
                values["replay"] = await rule_preview.replay_rules(db, viewer, project_id, draft)
            case ["add"] if len(rows) < MAX_RULES:
                values["focus_id"] = f"rules.{len(rows)}.name"
                rows.append(RuleRow(is_builder=True, comparisons=[ComparisonRow()]))
            case [command, index, *arguments] if index in map(str, range(len(rows))):
                values["focus_id"] = _edit_row(rows, int(index), [command, *arguments])
    except FORM_ERRORS as error:
        values["error"] = error
    return await _render_editor(request, viewer, project, rows, form.get("fromApproval", ""), **values)


def _edit_row(rows: list[RuleRow], index: int, command: list[str]) -> str | None:
    """Apply `command` to `rows[index]`. Return the id of the control that gets the focus."""
    row = rows[index]
    match command:
        case ["remove"]:
            del rows[index]
            return f"rules.{min(index, len(rows) - 1)}.name"
        case ["raise"] if index:
            rows.insert(index - 1, rows.pop(index))
            return f"rules.{index - 1}.name"
        case ["add-comparison"] if len(row.comparisons) < rule_builder.MAX_COMPARISONS:
            row.comparisons.append(ComparisonRow())
            return f"rules.{index}.{len(row.comparisons) - 1}.field"
        case ["remove-comparison", comparison_index] if comparison_index in map(str, range(len(row.comparisons))):
            del row.comparisons[int(comparison_index)]
            return f"rules.{index}.action"
        case ["use-cel"]:
            is_blank = not row.action_key and not any(part.field_key or part.value for part in row.comparisons)
            row.when, row.is_builder = "" if is_blank else rule_form.build_condition(row, index), False
            return f"rules.{index}.when"
        case ["use-builder"]:
            if not rule_form.open_in_builder(row):
                reason = "the builder shows only comparisons of a field with a value that are joined by &&"
                raise InvalidFieldError(f"rules.{index}.when", reason)
            return f"rules.{index}.action"
    return None


async def _render_editor(
    request: Request, viewer: User, project: Project, rows: list[RuleRow], source_approval_id: str, **values: Any
) -> Response:
    rules: dict[int, Rule] = {}
    row_errors: dict[int, InvalidFieldError] = {}
    for index, row in enumerate(rows):
        try:
            rules[index] = rule_form.parse_row(row, index)
        except InvalidFieldError as error:
            row_errors[index] = error
    inspection = await rule_preview.inspect_draft(
        get_context(request).db, viewer, project.id, list(rules.values()), source_approval_id
    )
    is_unsaved = True
    with suppress(InvalidFieldError):
        is_unsaved = rule_form.parse_draft(rows, "", project.rules).rules != project.rules.rules
    return await render_page(
        request,
        "project/rules.html",
        project=project,
        rows=rows,
        rules=rules,
        row_errors=row_errors,
        warnings=dict(zip(rules, inspection.warnings, strict=True)),
        catalog=inspection.catalog,
        names=inspection.names,
        is_unsaved=is_unsaved,
        source_approval_id=source_approval_id,
        views=rule_views,
        incomplete_code=rule_form.INCOMPLETE,
        max_comparisons=rule_builder.MAX_COMPARISONS,
        max_rules=MAX_RULES,
        **values,
    )
