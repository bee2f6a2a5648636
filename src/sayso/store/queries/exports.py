"""Paginated reads of a project's approvals and events."""

from collections.abc import Iterator

import msgspec
from sqlalchemy import BigInteger, bindparam, case, func, or_, select

from sayso.domain.approval import Approval
from sayso.evidence.log_record import Entry
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries import approvals as approval_queries
from sayso.store.queries.batching import MAX_BATCH_BYTES, collect_batch
from sayso.store.queries.erasure import IS_ERASED_ON_REQUEST
from sayso.store.tables import approvals, events, requests

_PAGE_SIZE = 32

_this_project = approvals.c.project_id == bindparam("project")
_is_after_cursor = approvals.c.id > bindparam("after")
_is_erased = approvals.c.action_key == 0
_next_page = select(approvals.c.id).where(_this_project, _is_after_cursor).order_by(approvals.c.id).limit(_PAGE_SIZE)
SELECT_EVENTS = (
    select(
        events.c.approval_id,
        events.c.seq,
        events.c.content_sha256,
        events.c.log_index,
        events.c.body,
        events.c.store_uri,
        events.c.store_version,
    )
    .add_columns(events.c.occurred_at, _is_erased, IS_ERASED_ON_REQUEST)
    .join_from(events, approvals)
    .order_by(approvals.c.id, events.c.seq)
)
# The size of an event in a remote sink is estimated from the request and the decision, unless those are erased.
ESTIMATED_EVENT_BYTES = case(
    (events.c.store_uri.is_(None), func.coalesce(func.length(events.c.body), 0)),
    (_is_erased, MAX_BATCH_BYTES // 8),
    else_=func.length(requests.c.envelope) + 2 * func.coalesce(func.length(approvals.c.decision), 0),
)
_chain_bytes = select(func.coalesce(func.sum(ESTIMATED_EVENT_BYTES), 0)).where(events.c.approval_id == approvals.c.id)
_erasure_cutoff = case(
    (events.c.store_uri.is_(None), bindparam("without_uri", type_=BigInteger)),
    else_=bindparam("with_uri", type_=BigInteger),
)

_LIST_IDS = Statement(_next_page)
_LIST_CHAIN_SIZES = Statement(
    _next_page.add_columns(_chain_bytes.correlate(approvals, requests).scalar_subquery()).join_from(approvals, requests)
)
_LIST_EVENTS = Statement(SELECT_EVENTS.where(_this_project, _is_after_cursor, approvals.c.id <= bindparam("through")))
_LIST_APPROVAL_EVENTS = Statement(SELECT_EVENTS.where(events.c.approval_id == bindparam("approval_id")))
_FIND_UNREADABLE = Statement(
    select(events.c.seq)
    .join_from(approvals, events)
    .where(_this_project, events.c.body.is_(None))
    .where(~_is_erased | (events.c.occurred_at >= _erasure_cutoff), ~IS_ERASED_ON_REQUEST)
    .where(
        or_(
            events.c.store_uri.is_(None),
            func.substr(events.c.store_uri, 1, bindparam("length", 0)) != bindparam("prefix"),
        )
    )
    .limit(1)
)


class ErasureCutoffs(msgspec.Struct, frozen=True):
    """The times before which an erased event, with or without a `store_uri`, need no longer be in any sink."""

    with_uri: int
    without_uri: int


class StoredEvent(msgspec.Struct, frozen=True):
    approval_id: str
    seq: int
    content_sha256: str
    log_index: int | None
    body: bytes | None
    store_uri: str | None
    store_version: str | None
    occurred_at: int
    is_erased: bool
    is_erased_on_request: bool = False  # If so, it must not be read back from the sink either.

    @property
    def entry(self) -> Entry:
        return Entry(self.content_sha256, self.approval_id, self.seq)

    def is_under_prefix(self, uri_prefix: str | None) -> bool:
        """False without a `store_uri`, although such an event may be in an HTTP sink that the project used earlier."""
        return bool(uri_prefix and self.store_uri and self.store_uri.startswith(uri_prefix))

    def can_be_declared_erased(self, cutoffs: ErasureCutoffs) -> bool:
        """False while a sink must retain the event: a signed statement would excuse its removal from there."""
        if self.is_erased_on_request:  # The log records who overrode the retention.
            return True
        return bool(self.is_erased) and self.occurred_at < (cutoffs.with_uri if self.store_uri else cutoffs.without_uri)


def list_events_after(tx: Transaction, project_id: str, approval_id: str) -> list[StoredEvent]:
    """Return all events of the next batch of approvals after `approval_id`."""
    parameters = {"project": project_id, "after": approval_id}
    approval_ids: list[str] = collect_batch(tx.fetch_all(_LIST_CHAIN_SIZES, **parameters))
    return (
        [StoredEvent(*row) for row in tx.fetch_all(_LIST_EVENTS, **parameters, through=approval_ids[-1])]
        if approval_ids
        else []
    )


def list_approval_events(tx: Transaction, approval_id: str) -> list[StoredEvent]:
    return [StoredEvent(*row) for row in tx.fetch_all(_LIST_APPROVAL_EVENTS, approval_id=approval_id)]


def list_ids_after(tx: Transaction, project_id: str, approval_id: str) -> list[str]:
    return [next_id for (next_id,) in tx.fetch_all(_LIST_IDS, project=project_id, after=approval_id)]


def list_approvals_after(tx: Transaction, project_id: str, approval_id: str) -> Iterator[Approval]:
    """Load the next page lazily, one approval at a time."""
    approval_ids = list_ids_after(tx, project_id, approval_id)
    return (result.approval for next_id in approval_ids if (result := approval_queries.get_approval(tx, next_id)))


def has_unreadable_event(tx: Transaction, project_id: str, uri_prefix: str | None, cutoffs: ErasureCutoffs) -> bool:
    """Whether an event is not in the database, not under `uri_prefix` and not declarable as erased."""
    prefix, parameters = uri_prefix or " ", msgspec.structs.asdict(cutoffs)
    return bool(tx.fetch_one(_FIND_UNREADABLE, project=project_id, **parameters, prefix=prefix, length=len(prefix)))
