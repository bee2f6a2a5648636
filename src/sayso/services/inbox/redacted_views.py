"""Applies each project's redaction settings to the views of the inbox."""

from collections.abc import Callable
from functools import cache, partial

from msgspec.structs import replace

from sayso.domain import access
from sayso.domain.access import User
from sayso.domain.listing import ApprovalPage, ApprovalSummary, Headline, InboxQuery
from sayso.domain.project import Project
from sayso.domain.redaction import Redactor
from sayso.protocol.markers import tag_markers
from sayso.services.inbox.approval_detail import ApprovalDetail
from sayso.sinks import get_sink_destination
from sayso.store.engine.database import Transaction
from sayso.store.queries import projects, users
from sayso.store.queries.queues import StuckDelivery

_STALE_PREVIEW = "The preview is being updated."
# Without a project's settings, its secrets cannot be redacted.
_UNREADABLE_ACTION = "Unreadable request"
_UNREADABLE_PROJECT = "The project's settings cannot be decrypted."


def redact_detail(detail: ApprovalDetail, redactor: Redactor) -> ApprovalDetail:
    rejection = detail.earlier_rejection
    if rejection:
        decision = redactor.redact_decision(rejection.decision, {})
        rejection = rejection._replace(decision=decision)
    comparison = detail.definition
    if comparison and comparison.definitions:
        previous, current = map(redactor.redact_value, comparison.definitions)
        comparison = replace(comparison, redacted_definitions=(previous, current))
    return replace(
        detail,
        definition=comparison,
        approval=redactor.redact_approval(detail.approval),
        comments=[replace(comment, text=redactor.redact_optional(comment.text)) for comment in detail.comments],
        earlier_rejection=rejection,
    )


def prepare_preview(project: Project, preview: str) -> str:
    """Prepare a stored preview for a template. Withhold it if it predates the project's redaction settings."""
    return tag_markers(preview) if project.listings_stale_since is None else _STALE_PREVIEW


def redact_page_rows(tx: Transaction, page: ApprovalPage) -> ApprovalPage:
    """Prepare `page` for a template. Its previews were redacted when they were stored."""
    get_project = cache(partial(projects.find_decodable_project, tx))

    def redact_summary(summary: ApprovalSummary) -> ApprovalSummary:
        if (project := get_project(summary.project_id)) is None:
            return replace(summary, action_name=_UNREADABLE_ACTION, headline=Headline(_UNREADABLE_PROJECT))
        preview = prepare_preview(project, summary.headline.preview)
        action_name = Redactor(project, for_page=True).redact_text(summary.action_name)
        return replace(summary, action_name=action_name, headline=replace(summary.headline, preview=preview))

    return replace(page, items=list(map(redact_summary, page.items)))


def redact_api_rows(tx: Transaction, user: User, page: ApprovalPage) -> ApprovalPage:
    """Redact the action names of the projects in which `user` is a reader."""

    @cache
    def get_redaction_function(project_id: str) -> Callable[[str], str]:
        if (role := users.get_project_role(tx, user, project_id)) and access.can_decide(role):
            return str
        project = projects.find_decodable_project(tx, project_id)
        return Redactor(project).redact_text if project else lambda _: _UNREADABLE_ACTION

    def redact_summary(summary: ApprovalSummary) -> ApprovalSummary:
        return replace(summary, action_name=get_redaction_function(summary.project_id)(summary.action_name))

    return page if user.is_admin else replace(page, items=list(map(redact_summary, page.items)))


def create_secret_filter_check(tx: Transaction, query: InboxQuery) -> Callable[[ApprovalSummary], bool]:
    """Return a function that is true if the action or agent by which `query` found an approval contains a secret."""

    @cache
    def has_secret(project_id: str, text: str) -> bool:
        project = projects.find_decodable_project(tx, project_id)
        return project is None or Redactor(project).redact_text(text) != text

    def has_secret_match(summary: ApprovalSummary) -> bool:
        matched_texts = (query.action and summary.action_name, query.agent_id and summary.headline.agent)
        return any(has_secret(summary.project_id, text) for text in matched_texts if text)

    return has_secret_match


def redact_stuck_delivery(tx: Transaction, delivery: StuckDelivery) -> StuckDelivery:
    if (project := projects.find_decodable_project(tx, delivery.project_id)) is None:
        retries = replace(delivery.retries, error=_UNREADABLE_PROJECT)
        return delivery._replace(action=_UNREADABLE_ACTION, retries=retries, destination=None)
    redactor = Redactor(project, for_page=True)
    destination = get_sink_destination(project) if delivery.is_evidence else delivery.destination
    return delivery._replace(
        action=redactor.redact_text(delivery.action),
        retries=replace(delivery.retries, error=redactor.redact_text(delivery.retries.error)),
        destination=redactor.redact_optional(destination),
    )
