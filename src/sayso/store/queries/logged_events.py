"""Reads the log entries that start or end an approval, with the stored fields that the projections need."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import msgspec
import structlog
from sqlalchemy import BigInteger, and_, bindparam, case, func, literal, or_, select

from sayso.domain.approval import ApprovalProgress
from sayso.domain.listing import Headline
from sayso.protocol.decisions import Decision
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Row, Statement
from sayso.store.queries.batching import collect_batch
from sayso.store.tables import approvals, events, requests

log = structlog.get_logger()

_MAX_INLINE_BYTES = 8 * 1024
_UNLIMITED_BYTES = 2**62
_UNDECODABLE_MESSAGE = "An undecodable approval is incomplete in the filters and Insights."
_CLOSING_EVENT_TYPES = ("decided", "expired", "cancelled")


class EnvelopeIds(msgspec.Struct, rename="camel"):
    """Decoding only these skips the args."""

    agent_id: str | None = None
    system_id: str | None = None


class RequestedEvent(NamedTuple):
    approval_id: str
    action: str
    risk: str | None
    ids: EnvelopeIds


class ClosingEvent(NamedTuple):
    approval_id: str
    action: str
    risk: str | None
    ids: EnvelopeIds
    event_type: str  # One of _CLOSING_EVENT_TYPES.
    occurred_at: int
    created_at: int
    agent_id: str | None
    decision: Decision | None
    progress: ApprovalProgress


class ExecutedEvent(NamedTuple):
    action: str
    occurred_at: int
    status: str


type LoggedEvent = RequestedEvent | ClosingEvent | ExecutedEvent

_decode_envelope_ids = msgspec.json.Decoder(EnvelopeIds).decode
_decode_headline = msgspec.json.Decoder(Headline).decode
_decode_decision = msgspec.json.Decoder(Decision).decode
_decode_progress = msgspec.json.Decoder(ApprovalProgress).decode

# The concatenation keeps the planner from using the index of `decided` events.
_event_type = events.c.event_type + literal("")
_is_request, _is_closing = _event_type == "requested", or_(*(_event_type == name for name in _CLOSING_EVENT_TYPES))
_envelope_length = func.length(requests.c.envelope)
_decision_length = func.coalesce(func.length(approvals.c.decision), 0)
_byte_count = case(
    (_is_request, _envelope_length),
    (_is_closing, _envelope_length + func.length(approvals.c.progress) + _decision_length),
    else_=0,
)
_is_within_limit = _byte_count <= bindparam("max_bytes", type_=BigInteger)
_select = (
    select(events.c.log_index, _byte_count, events.c.approval_id, events.c.event_type, events.c.occurred_at)
    .add_columns(approvals.c.created_at, approvals.c.action_name, approvals.c.execution, approvals.c.risk)
    .add_columns(case((and_(or_(_is_request, _is_closing), _is_within_limit), requests.c.envelope)))
    .add_columns(
        *(
            case((and_(_is_closing, _is_within_limit), column))
            for column in (requests.c.headline, approvals.c.decision, approvals.c.progress)
        )
    )
    .join_from(events, approvals)
    .join(requests)
    .where(or_(_is_request, _is_closing, _event_type == "executed"))
    .where(events.c.log_index >= bindparam("start"), events.c.log_index < bindparam("end"))
)
_LIST_IN_RANGE = Statement(_select.where(events.c.project_id == bindparam("project")).order_by(events.c.log_index))
_LIST_OF_APPROVAL = Statement(_select.where(events.c.approval_id == bindparam("approval_id")))


def read_batch(tx: Transaction, project_id: str, start: int, end: int) -> tuple[list[LoggedEvent], int]:
    """Return the events of a prefix of [`start`, `end`) that `collect_batch` allows, and that prefix's end index."""

    def fetch_rows(start: int, end: int, max_bytes: int) -> list[Row]:
        return tx.fetch_all(_LIST_IN_RANGE, project=project_id, start=start, end=end, max_bytes=max_bytes)

    # The first query omits large values, so that only those within the batch are loaded.
    rows = fetch_rows(start, end, _MAX_INLINE_BYTES)
    batch = collect_batch((row, row[1]) for row in rows)
    complete_rows = chain.from_iterable(
        fetch_rows(log_index, log_index + 1, _UNLIMITED_BYTES) if byte_count > _MAX_INLINE_BYTES else [row]
        for row in batch
        for log_index, byte_count in [row[:2]]
    )
    return list(_decode_rows(complete_rows)), end if len(batch) == len(rows) else rows[len(batch)][0]


def list_approval_events(tx: Transaction, approval_id: str, end: int) -> list[LoggedEvent]:
    """Return the approval's events with a log index below `end`."""
    rows = tx.fetch_all(_LIST_OF_APPROVAL, approval_id=approval_id, start=0, end=end, max_bytes=_UNLIMITED_BYTES)
    return list(_decode_rows(rows))


def _decode_rows(rows: Iterable[Row]) -> Iterator[LoggedEvent]:
    for _, _, approval_id, event_type, occurred_at, created_at, action_name, execution, risk, *encoded in rows:
        action, (envelope, headline, decision, progress) = action_name.decode(), encoded
        try:
            if event_type == "requested":
                yield RequestedEvent(approval_id, action, risk, _decode_ids(approval_id, envelope))
            elif event_type == "executed":
                yield ExecutedEvent(action, occurred_at, execution)
            else:
                yield ClosingEvent(
                    approval_id,
                    action,
                    risk,
                    _decode_ids(approval_id, envelope),
                    event_type,
                    occurred_at,
                    created_at,
                    _decode_headline(headline).agent,
                    _decode_decision(decision) if decision else None,
                    _decode_progress(progress),
                )
        except ValueError:  # One damaged row must not stop the projections.
            log.warning(_UNDECODABLE_MESSAGE, approval_id=approval_id)


def _decode_ids(approval_id: str, envelope: bytes) -> EnvelopeIds:
    try:
        return _decode_envelope_ids(envelope)
    except ValueError:
        log.warning(_UNDECODABLE_MESSAGE, approval_id=approval_id)
        return EnvelopeIds()
