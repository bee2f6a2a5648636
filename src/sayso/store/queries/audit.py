"""Reads the events that an audit archive's CSV and report describe, without their bodies, which a sink may hold."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import and_, bindparam, func, or_, select

from sayso.domain.approval import Approval
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries.approvals import ID_PARAMETERS, MAX_IDS_PER_QUERY, bind_ids, list_by_ids
from sayso.store.queries.batching import collect_batch
from sayso.store.tables import approvals, events, requests

_select_headers = select(
    events.c.approval_id, events.c.seq, events.c.event_type, events.c.occurred_at, events.c.log_index
)

_approval_bytes = (
    func.length(requests.c.envelope)
    + func.length(requests.c.sealed_handle)
    + func.length(approvals.c.progress)
    + func.coalesce(func.length(approvals.c.decision), 0)
)

_LIST_SIZES = Statement(
    select(approvals.c.id, _approval_bytes).join_from(approvals, requests).where(approvals.c.id.in_(ID_PARAMETERS))
)
_LIST_CHAINS = Statement(_select_headers.where(events.c.approval_id.in_(ID_PARAMETERS)).order_by(events.c.seq))
_LIST_REPORTABLE = Statement(
    _select_headers.join_from(events, approvals)
    .where(
        events.c.project_id == bindparam("project_id"),
        events.c.log_index >= bindparam("first_index"),
        events.c.log_index < bindparam("end_index"),
        events.c.occurred_at >= bindparam("start"),
        events.c.occurred_at < bindparam("end"),
        events.c.event_type != "requested",
        events.c.event_type != "voted",
        or_(
            and_(*(events.c.event_type != event_type for event_type in ("resumed", "consumed", "executed"))),
            approvals.c.decided_at < bindparam("start"),
        ),
    )
    .order_by(events.c.log_index)
)


class EventHeader(NamedTuple):
    approval_id: str
    seq: int
    event_type: str
    occurred_at: int
    log_index: int | None


class ApprovalWithChain(NamedTuple):
    approval: Approval
    chain: list[EventHeader]


def load_approval_batch(tx: Transaction, approval_ids: Sequence[str]) -> list[ApprovalWithChain | None]:
    """Load the leading `approval_ids` that fit in one batch, in their order. None stands for a deleted approval."""
    if not (approval_ids := approval_ids[:MAX_IDS_PER_QUERY]):
        return []
    sizes = {row[0]: row[1] for row in tx.fetch_all(_LIST_SIZES, **bind_ids(approval_ids))}
    approval_ids = collect_batch((approval_id, sizes.get(approval_id, 0)) for approval_id in approval_ids)
    chains = defaultdict(list)
    for row in tx.fetch_all(_LIST_CHAINS, **bind_ids(approval_ids)):
        chains[row[0]].append(EventHeader(*row))
    results = {
        approval.id: ApprovalWithChain(approval, chains[approval.id]) for approval in list_by_ids(tx, approval_ids)
    }
    return [results.get(approval_id) for approval_id in approval_ids]


def list_reportable_events(tx: Transaction, project_id: str, indexes: range, start: int, end: int) -> list[EventHeader]:
    """Return the events with a log index in `indexes` and a time in [`start`, `end`), in log order.

    Requests and votes are omitted, and so are the use and the result of a decision that is in the period itself.
    """
    bounds = {"first_index": indexes.start, "end_index": indexes.stop, "start": start, "end": end}
    return [EventHeader(*row) for row in tx.fetch_all(_LIST_REPORTABLE, project_id=project_id, **bounds)]
