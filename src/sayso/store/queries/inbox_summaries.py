"""Builds what a user or a project key may read of a row of the inbox."""

from collections.abc import Callable

import msgspec

from sayso.domain.approval import RELEASED_STATES, ApprovalProgress, Pause, State, get_status
from sayso.domain.listing import ApprovalSummary, Headline, InboxQuery
from sayso.domain.usability import ApprovalStateRow, get_withheld_status
from sayso.protocol.envelope import APPROVING
from sayso.store.queries import holds
from sayso.store.queries.inbox_statements import ListRow

_decode_headline = msgspec.json.Decoder(Headline).decode
_decode_progress = msgspec.json.Decoder(ApprovalProgress).decode
_decode_pause = msgspec.json.Decoder(Pause).decode


def _build_summary(row: ListRow, now: int) -> ApprovalSummary:
    return ApprovalSummary(
        id=row.id,
        status=get_status(row.state, row.expires_at, now),
        action_name=row.action_name.decode(),
        origin=row.origin,
        project_id=row.project_id,
        project_name=row.project_name,
        created_at=row.created_at,
        expires_at=row.expires_at,
        verdict=row.verdict,
        headline=_decode_headline(row.headline),
        usable_until=row.usable_until if row.usable_until and row.usable_until > now else None,
        execution=row.execution,
    )


def build_summary_for_user(row: ListRow, now: int, is_project_paused: Callable[[str], bool]) -> ApprovalSummary:
    summary = _build_summary(row, now)
    if not row.progress:
        return summary
    hold = holds.decode_hold(row.state, row.verdict, row.progress, now, is_paused=is_project_paused(row.project_id))
    return msgspec.structs.replace(summary, hold=hold)


def build_summary_for_key(row: ListRow, query: InboxQuery, now: int, is_paused: bool) -> ApprovalSummary | None:
    """Reveal no more to the agent than a poll would. Return None if the status it may read does not match `query`."""
    summary, state = _build_summary(row, now), State(row.state)
    if summary.verdict in APPROVING:
        is_polled = _decode_pause(row.pause).destination is None
        approval = ApprovalStateRow(state, summary.verdict, _decode_progress(row.progress), is_polled)
        if status := get_withheld_status(approval, now, is_paused=is_paused):
            is_in_scope = query.scope != ("closed" if status == "pending" else "open")
            is_match = is_in_scope and query.status in (None, status)
            return msgspec.structs.replace(summary, status=status, verdict=None) if is_match else None
    return summary if state in RELEASED_STATES else msgspec.structs.replace(summary, verdict=None)
