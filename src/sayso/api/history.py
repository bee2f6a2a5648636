"""Routes for the history of the configuration: Activity and rule versions."""

from typing import TypedDict

from fastapi import Request, Response

from sayso.api.authentication import CurrentUser
from sayso.api.openapi import describe_query
from sayso.api.responses import build_json_response, create_router
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.times import to_iso
from sayso.request_context import get_context
from sayso.services.projects import activity_feed, rule_versions
from sayso.services.projects.activity_feed import ActivityQuery

router = create_router("History")


class ActivityEntry(TypedDict):
    id: str
    at: str
    actor: str
    projectId: str | None
    description: str
    eventId: str | None
    eventType: str | None


class ActivityList(TypedDict):
    items: list[ActivityEntry]
    nextCursor: str | None


class RuleVersionView(TypedDict):
    version: int
    rules: list[JsonObject]
    reviewers: dict[str, str]
    savedAt: str | None
    savedBy: str | None
    eventId: str | None
    conditionKey: str | None


@router.get("/activity", response_model=ActivityList, openapi_extra=describe_query(ActivityQuery))
async def list_activity(request: Request, user: CurrentUser) -> Response:
    """Newest first. `eventId` names the entry's event in the project's signed log."""
    query = ActivityQuery.parse(dict(request.query_params))
    page = await activity_feed.list_activity(get_context(request).db, user, query)
    items = [
        ActivityEntry(
            id=entry.id,
            at=to_iso(entry.at),
            actor=entry.actor,
            projectId=entry.project_id,
            description=entry.change,
            eventId=entry.event_id,
            eventType=entry.event_type,
        )
        for entry in page.entries
    ]
    return build_json_response(ActivityList(items=items, nextCursor=page.next_cursor))


@router.get("/projects/{project_id}/rules/{rules_version}", response_model=RuleVersionView)
async def get_rule_version(request: Request, user: CurrentUser, project_id: str, rules_version: str) -> Response:
    """`savedAt` and `savedBy` are null for a version that was saved before rules entered the signed log."""
    db = get_context(request).db
    rule_version = await rule_versions.get_version(db, user, project_id, rules_version, for_page=False)
    event = rule_version.event
    saving_event = event if event and not event.data["baseline"] else None
    return build_json_response(
        RuleVersionView(
            version=rule_version.version,
            rules=rule_version.rules,
            reviewers=rule_version.reviewer_names,
            savedAt=saving_event.occurred_at if saving_event else None,
            savedBy=saving_event.actor.display if saving_event and saving_event.actor else None,
            eventId=event.event_id if event else None,
            conditionKey=rule_version.condition_key,
        )
    )
