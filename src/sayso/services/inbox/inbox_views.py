"""Read-only views of the inbox: lists, counts, one approval in full, and a stream of changes."""

import asyncio
import time
from collections.abc import AsyncIterator
from itertools import filterfalse

import msgspec

from sayso.domain import access
from sayso.domain.access import Caller, User
from sayso.domain.listing import ApprovalPage, InboxCounts, InboxQuery
from sayso.domain.quorum import Eligibility
from sayso.domain.teams import TEAM_ROLES_TOPIC
from sayso.protocol.errors import InvalidFieldError, UnavailableError
from sayso.protocol.times import get_time_ms
from sayso.services.core import authorization
from sayso.services.core.context import Context
from sayso.services.inbox import filter_indexing, redacted_views
from sayso.services.inbox.approval_detail import ApprovalDetail
from sayso.services.notifications import dispatch
from sayso.services.projects import coverage_checks
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import (
    account_messages,
    approvals,
    comments,
    events,
    inbox,
    inbox_counts,
    inbox_scans,
    notifications,
    projects,
    queues,
    rosters,
    tool_definitions,
)


async def get_approval_detail(db: Database, user: User, approval_id: str) -> ApprovalDetail:
    def load_detail(tx: Transaction) -> ApprovalDetail:
        approval, project, role = authorization.get_visible_approval(tx, user, approval_id)
        rejection = approvals.find_previous_rejection(tx, approval) if approval.is_undecided(tx.now) else None
        history = events.list_event_records(tx, approval.id), comments.list_comments(tx, approval.id)
        roster = rosters.load_page_roster(tx, approval, user)
        definition = tool_definitions.compare_definition(tx, approval)
        return ApprovalDetail(approval, project, user, role, *history, roster, rejection, tx.now, definition)

    return await db.read(load_detail)


def _list_matching_approvals(tx: Transaction, caller: Caller, query: InboxQuery) -> ApprovalPage:
    """A value that contains a secret matches no filter. Otherwise a guess of the secret could be confirmed."""
    if not (query.action or query.agent_id):
        return inbox.list_approvals(tx, caller, query)
    has_secret = redacted_views.create_secret_filter_check(tx, query)
    page = inbox.list_approvals(tx, caller, query)
    if not any(map(has_secret, page.items)):
        return page
    summaries = list(filterfalse(has_secret, page.items))
    while page.next_cursor and len(summaries) <= query.limit:
        page = inbox.list_approvals(tx, caller, query.model_copy(update={"cursor": page.next_cursor, "limit": 200}))
        summaries += filterfalse(has_secret, page.items)
    next_cursor = summaries[query.limit - 1].id if len(summaries) > query.limit else None
    return ApprovalPage(summaries[: query.limit], next_cursor, page.period)


async def list_approvals(db: Database, caller: Caller, query: InboxQuery) -> ApprovalPage:
    def load_page(tx: Transaction) -> ApprovalPage:
        page = _list_matching_approvals(tx, caller, query)
        return redacted_views.redact_api_rows(tx, caller, page) if isinstance(caller, User) else page

    await filter_indexing.catch_up_index(db, caller, query)
    return await db.read(load_page)


async def get_inbox_counts(db: Database, caller: Caller) -> InboxCounts:
    return await db.read(lambda tx: inbox_counts.get_inbox_counts(tx, caller))


class Overview(msgspec.Struct, frozen=True):
    """The list and status information that the inbox page shows beside an approval."""

    page: ApprovalPage
    open_count: str
    project_names: dict[str, str]
    failing_channels: list[notifications.ChannelFailure]
    coverage_warnings: coverage_checks.CoverageWarnings
    unread_message_count: int
    filter_error: InvalidFieldError | UnavailableError | None  # If it is set, `page` is empty.


async def _prepare_filters(db: Database, user: User, query: InboxQuery) -> InvalidFieldError | UnavailableError | None:
    """Return the error that prevents a list for `query`. It must not fail a page that also shows an approval."""
    try:
        query.resolve_period(get_time_ms())
        await filter_indexing.catch_up_index(db, user, query)
    except (InvalidFieldError, UnavailableError) as error:
        return error
    return None


async def get_overview(ctx: Context, user: User, query: InboxQuery) -> Overview:
    filter_error = await _prepare_filters(ctx.db, user, query)

    def load_overview(tx: Transaction) -> Overview:
        page = ApprovalPage([], None) if filter_error else _list_matching_approvals(tx, user, query)
        count = inbox_counts.count_open_approvals(tx, user)
        count_text = f"{inbox_scans.MAX_COUNT}+" if count > inbox_scans.MAX_COUNT else str(count)
        return Overview(
            redacted_views.redact_page_rows(tx, page),
            count_text,
            projects.get_project_names(tx, user),
            dispatch.find_channel_failures(tx, ctx, user),
            coverage_checks.load_warnings(tx, user),
            account_messages.count_unread_messages(tx, user.id),
            filter_error,
        )

    return await ctx.db.read(load_overview)


async def find_next_to_decide(db: Database, user: User, query: InboxQuery, after: str) -> str | None:
    """Return the id of the first approval past `after` that `user` can vote on, wrapping around to the top."""

    def find_approval_id(tx: Transaction) -> str | None:
        for cursor in (after, None):
            pending_query = query.model_copy(
                update={"cursor": cursor, "scope": "open", "status": "pending", "limit": 20}
            )
            for summary in _list_matching_approvals(tx, user, pending_query).items:
                if summary.id != after and summary.verdict is None and _needs_vote_from(tx, user, summary.id):
                    return summary.id
        return None

    return None if await _prepare_filters(db, user, query) else await db.read(find_approval_id)


def _needs_vote_from(tx: Transaction, user: User, approval_id: str) -> bool:
    approval, _, role = authorization.get_visible_approval(tx, user, approval_id)
    if not access.can_decide(role):
        return False
    eligibility = Eligibility(approval, rosters.load_voter_roster(tx, approval, user))
    if access.is_own_request(user, approval.envelope):  # The requester can still reject it.
        return eligibility.can_vote(user.id)
    return eligibility.preview_accept(user.id) is not None


async def watch_changes(db: Database, user: User, duration_seconds: float) -> AsyncIterator[bool]:
    """For `duration_seconds`, yield True when a project that `user` can see changes, and False as a keepalive.

    Stop early when the user's memberships change, because the set of watched projects is then stale.
    """
    deadline, role_topics = time.monotonic() + duration_seconds, (user.id, TEAM_ROLES_TOPIC)
    await db.changes.wait_for_subscription()
    project_ids = await db.read(lambda tx: projects.get_project_names(tx, user))
    with db.changes.watch(*role_topics, *project_ids) as watch, db.changes.watch(*role_topics) as membership_watch:
        yield True
        while time.monotonic() < deadline and not db.changes.closing and not await membership_watch.wait(0):
            yield await watch.wait(15)
            await asyncio.sleep(0.5)  # Debounce: emit at most one change event per 0.5 s.


async def list_stuck_deliveries(db: Database, user: User) -> list[queues.StuckDelivery]:
    return await db.read(
        lambda tx: [
            redacted_views.redact_stuck_delivery(tx, delivery) for delivery in queues.list_stuck_deliveries(tx, user)
        ]
    )
