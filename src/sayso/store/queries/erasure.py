"""Erases an approval's content. Its action name, verdict, decider and receipts are retained."""

from msgspec.structs import replace
from sqlalchemy import bindparam, case, delete, exists, false, func, null, select, update

from sayso.domain.approval import Approval
from sayso.domain.listing import Headline
from sayso.evidence.configuration_events import ConfigurationEvent
from sayso.evidence.events import Execution
from sayso.protocol.decisions import Decision
from sayso.protocol.exact_json import dumps, loads
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.queries import grants, projections, search
from sayso.store.queries.approvals import clear_request_fingerprint
from sayso.store.queries.batching import collect_batch
from sayso.store.tables import (
    Id,
    approvals,
    comments,
    configuration_events,
    events,
    message_references,
    notification_queues,
    notifications,
    requests,
    timers,
)

_is_erasure_event = configuration_events.c.event_type == "content_erased"
# A column expression over `approvals`. CASE limits the index lookup to erased approvals.
IS_ERASED_ON_REQUEST = case(
    (
        approvals.c.action_key == 0,
        exists().where(configuration_events.c.subject == approvals.c.id, _is_erasure_event).correlate(approvals),
    ),
    else_=false(),
)

_approval_id = bindparam("of_approval", type_=Id)
_LIST_ERASABLE = Statement(
    select(approvals.c.id, func.length(requests.c.envelope))
    .join_from(approvals, requests)
    .where(
        approvals.c.project_id == bindparam("project"), approvals.c.id > bindparam("after"), approvals.c.action_key != 0
    )
    .where(approvals.c.created_at < bindparam("before"))
    .where(~exists().where(events.c.approval_id == approvals.c.id, events.c.occurred_at >= bindparam("before")))
    .where(
        ~exists().where(
            events.c.approval_id == approvals.c.id,
            events.c.body.is_not(None),
            events.c.occurred_at >= bindparam("retained"),
        )
    )
    .order_by(approvals.c.id)
    .limit(100)
)
_FIND_ERASURE_EVENT = Statement(
    select(configuration_events.c.body).where(configuration_events.c.subject == _approval_id, _is_erasure_event)
)
_FIND_RECENT_ERASURE = Statement(
    select(configuration_events.c.event_id)
    .where(_is_erasure_event, configuration_events.c.occurred_at >= bindparam("since"))
    .limit(1)
)
_ERASE_REQUEST = Statement(
    update(requests)
    .where(requests.c.approval_id == _approval_id)
    .values(bind_columns("headline", "pause", "sealed_handle", "search_text", "envelope"))
)
_ERASE_APPROVAL = Statement(
    update(approvals)
    .where(approvals.c.id == _approval_id)
    .values(bind_columns("decision", "progress"))
    .values(action_key=0, key_fingerprint=null(), pause_group=null(), risk=null())
    .values(run_key=null())
)
_ERASE_EVENT_BODIES = Statement(update(events).where(events.c.approval_id == _approval_id).values(body=null()))
_DELETE_ROWS = [
    Statement(delete(table).where(table.c.approval_id == _approval_id))
    for table in (comments, timers, notifications, message_references)
]
# Revoking the lease stops a send in progress from storing its error text and message reference afterwards.
_REVOKE_LEASES = Statement(
    update(notification_queues)
    .where(
        notification_queues.c.id.in_(select(notifications.c.lane).where(notifications.c.approval_id == _approval_id))
    )
    .values(lease=null())
)
# An external service's error text can quote any message that was sent to it.
_REDACT_CHANNEL_ERRORS = Statement(
    update(notification_queues)
    .where(notification_queues.c.project_id == bindparam("project"), notification_queues.c.error.is_not(None))
    .values(error=b"The error text was erased.")
)


def list_erasable_approvals(tx: Transaction, project_id: str, before: int, retained: int, after_id: str) -> list[str]:
    """Return the next batch of approval ids after `after_id` that have no event since `before`.

    An approval is skipped if the database holds the only copy of one of its events since `retained`.
    """
    return collect_batch(
        tx.fetch_all(_LIST_ERASABLE, project=project_id, before=before, retained=retained, after=after_id)
    )


def find_erasure_event(tx: Transaction, approval: Approval) -> ConfigurationEvent | None:
    """Return None unless `approval` was erased on request."""
    body = tx.fetch_scalar(_FIND_ERASURE_EVENT, of_approval=approval.id)
    return loads(body, type=ConfigurationEvent) if body else None


def has_erasure_event_since(tx: Transaction, since: int) -> bool:
    return tx.fetch_one(_FIND_RECENT_ERASURE, since=since) is not None


def _strip_decision_content(decision: Decision) -> Decision:
    return Decision(
        decision.verdict,
        decision.by,
        decision.channel,
        decision.at,
        final_sha256=decision.final_sha256,
        on_behalf_of=decision.on_behalf_of,
        teams=decision.teams,
        passkey=decision.passkey,
    )


def erase_approval(tx: Transaction, approval: Approval, *, keeps_fingerprint: bool = False) -> None:
    """With `keeps_fingerprint`, a repeated request still finds the approval, and so cannot create another."""
    if not keeps_fingerprint:
        clear_request_fingerprint(tx, approval)
    progress = approval.progress
    search.remove_from_index(tx, approval.id)
    projections.remove_approval_content(tx, approval)
    grants.erase_grant(tx, approval.id)
    cancellation = progress.cancellation and replace(progress.cancellation, reason=None)
    progress = replace(
        progress, attempts=(), votes=tuple(map(_strip_decision_content, progress.votes)), cancellation=cancellation
    )
    progress = replace(
        progress, routing=replace(progress.routing, review_reason=None), consumed_with=None, is_erased=True
    )
    progress = replace(progress, evidence_retries=None, resume_retries=None, deferral_reason=None, pause_id=None)
    progress = replace(progress, reroutes=tuple(replace(reroute, reason="") for reroute in progress.reroutes))
    progress = replace(progress, execution=progress.execution and Execution(progress.execution.status))
    tx.execute(
        _ERASE_APPROVAL,
        of_approval=approval.id,
        decision=approval.decision and dumps(_strip_decision_content(approval.decision)),
        progress=dumps(progress),
    )
    pause = dumps(replace(approval.request.pause, run_id="", step_id=None, details={}, group=None))
    envelope = dumps({"action": {"name": approval.envelope.action.name}})
    tx.execute(
        _ERASE_REQUEST,
        of_approval=approval.id,
        headline=dumps(Headline("Erased")),
        pause=pause,
        sealed_handle=b"",
        search_text="",
        envelope=envelope,
    )
    tx.execute(_ERASE_EVENT_BODIES, of_approval=approval.id)
    delete_dependent_rows(tx, approval.id)
    tx.execute(_REDACT_CHANNEL_ERRORS, project=approval.project_id)


def delete_dependent_rows(tx: Transaction, approval_id: str) -> None:
    """Delete its comments, timers, notifications and message references."""
    for statement in (_REVOKE_LEASES, *_DELETE_ROWS):
        tx.execute(statement, of_approval=approval_id)
