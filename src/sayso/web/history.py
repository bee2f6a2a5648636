"""The pages of the configuration's history: Activity and rule versions."""

from fastapi import APIRouter, Request, Response

from sayso.markup.diffs import render_diff
from sayso.protocol.diffs import diff_texts
from sayso.protocol.exact_json import JsonObject
from sayso.request_context import get_context
from sayso.services.projects import activity_feed, rule_versions
from sayso.services.projects.activity_feed import ActivityQuery
from sayso.web.dependencies import Viewer
from sayso.web.rendering import render_page
from sayso.web.rule_views import LABELS

router = APIRouter()


@router.get("/activity")
async def show_activity(request: Request, viewer: Viewer) -> Response:
    query = ActivityQuery.parse(dict(request.query_params))
    page = await activity_feed.list_activity(get_context(request).db, viewer, query)
    return await render_page(request, "activity.html", page=page, project=page.project, project_role=page.role)


def _describe_effects(rule: JsonObject, reviewer_names: dict[str, str]) -> list[tuple[str, str]]:
    """Return a label and a value for each option of `rule`."""

    def format_value(value: object) -> str:
        if isinstance(value, list):
            return ", ".join(reviewer_names.get(item, item) for item in map(str, value)) or "None"
        return "Yes" if value is True else str(value).removesuffix(".0")

    then = {name: value for name, value in rule.get("then", {}).items() if value is not None}
    decision = f"{then.pop('decide').capitalize()} automatically" if "decide" in then else "Ask people"
    return [("Then", decision), *((LABELS.get(name, name), format_value(value)) for name, value in then.items())]


def _format_rules(rules: list[JsonObject], reviewer_names: dict[str, str]) -> str:
    """Return the text that two versions are compared by."""
    lines = []
    for rule in rules:
        facts = [("When", rule["when"].replace("\n", "\n    ")), *_describe_effects(rule, reviewer_names)]
        lines += [f"Rule “{rule['name']}”\n", *(f"  {label}: {value}\n" for label, value in facts)]
    return "".join(lines)


@router.get("/projects/{project_id}/rules/{rules_version}")
async def show_rule_version(request: Request, viewer: Viewer, project_id: str, rules_version: str) -> Response:
    db = get_context(request).db
    rule_version = await rule_versions.get_version(db, viewer, project_id, rules_version, for_page=True)
    names = rule_version.reviewer_names
    previous_text, text = (_format_rules(rules, names) for rules in (rule_version.previous_rules, rule_version.rules))
    diff = diff_texts(previous_text, text) if rule_version.version > 1 else None
    return await render_page(
        request,
        "project/rule_version.html",
        rule_version=rule_version,
        project=rule_version.project,
        project_role=rule_version.role,
        described_rules=[(rule, _describe_effects(rule, names)) for rule in rule_version.rules],
        diff=diff and render_diff(diff),
    )
