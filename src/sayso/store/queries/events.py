"""Evidence events.

A row always holds the event's hash. It holds the body until a remote sink confirms it, or permanently with the database
sink.
"""

from functools import cache
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import bindparam, insert, null, select, update

from sayso.domain.approval import Approval
from sayso.domain.receipt import EventRecord, Receipt, UnsentEvent
from sayso.evidence.events import ChainHead, EventType
from sayso.outbound.policy import is_loopback
from sayso.outbound.urls import to_url
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.queries import projects
from sayso.store.tables import events

_this_approval = events.c.approval_id == bindparam("of_approval")

_PER_EVENT_COLUMNS = ("seq", "event_id", "event_type", "content_sha256", "body")
_LIST_UNSENT = Statement(
    select(events.c.seq, events.c.event_id, events.c.content_sha256, events.c.body)
    .where(_this_approval, events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
)
_LIST_RECORDS = Statement(
    select(
        events.c.seq,
        events.c.event_id,
        events.c.event_type,
        events.c.occurred_at,
        events.c.content_sha256,
        events.c.store_uri,
    )
    .add_columns(events.c.store_version, events.c.body.is_not(None), events.c.project_id)
    .where(_this_approval)
    .order_by(events.c.seq)
)
_SAVE_RECEIPT = Statement(
    update(events)
    .where(_this_approval, events.c.seq == bindparam("at_seq"))
    .values(store_uri=bindparam("uri"), store_version=bindparam("version"), body=null())
)


class NewEvent(NamedTuple):
    event_type: EventType
    head: ChainHead
    body: bytes | None


@cache
def _build_insert_statement(row_count: int) -> tuple[Statement, list[str]]:
    """Return the statement, and the names of its parameters for _PER_EVENT_COLUMNS, row by row."""
    shared = bind_columns("approval_id", "project_id", "occurred_at")
    rows: list[dict[str, Any]] = [
        {column: bindparam(f"{column}_{index}") for column in _PER_EVENT_COLUMNS} for index in range(row_count)
    ]
    names = [parameter.key for row in rows for parameter in row.values()]
    return Statement(insert(events).values([shared | row for row in rows])), names


def insert_events(tx: Transaction, approval: Approval, new_events: list[NewEvent]) -> None:
    """Insert one transition's events with one statement. `new_events` must not be empty."""
    statement, names = _build_insert_statement(len(new_events))
    values: list[object] = []
    for event_type, head, body in new_events:
        values += (head.seq, head.event_id, event_type, head.content_sha256, body)
    parameters = dict(zip(names, values, strict=True))
    tx.execute(statement, approval_id=approval.id, project_id=approval.project_id, occurred_at=tx.now, **parameters)


def list_unsent_events(tx: Transaction, approval: Approval, *, may_be_stored: bool) -> list[UnsentEvent]:
    rows = tx.fetch_all(_LIST_UNSENT, of_approval=approval.id, after=approval.progress.confirmed_event_count)
    return [
        UnsentEvent(seq, event_id, content_sha256, body, may_be_stored) for seq, event_id, content_sha256, body in rows
    ]


def list_event_records(tx: Transaction, approval_id: str) -> list[EventRecord]:
    rows = tx.fetch_all(_LIST_RECORDS, of_approval=approval_id)
    return [_drop_synthesized_uri(tx, EventRecord(*columns), project_id) for *columns, project_id in rows]


def _drop_synthesized_uri(tx: Transaction, event: EventRecord, project_id: str) -> EventRecord:
    """Version 0.1.0 stored `<sink URL>/<event_id>` when an HTTP sink returned no `store_uri`."""
    if event.store_version is not None or not (event.store_uri or "").endswith(f"/{event.event_id}"):
        return event
    project = projects.get_project(tx, project_id)
    if not (project and (sink_url := project.values.get("evidenceSinkUrl"))):
        return event
    url = to_url(sink_url).with_query(None).with_fragment(None)
    # `sayso receiver` really returns that URI when it has no token, which it allows only on loopback.
    is_local_receiver = is_loopback(url.host or "") and url.path == "/events"
    is_synthesized = event.store_uri == f"{str(url).rstrip('/')}/{event.event_id}" and not is_local_receiver
    return replace(event, store_uri=None) if is_synthesized else event


def save_receipt(tx: Transaction, approval_id: str, receipt: Receipt) -> None:
    """Record `receipt` and drop the event's body, unless no sink has stored it because the sink was turned off."""
    if receipt.store_uri or receipt.is_stored:
        tx.execute(
            _SAVE_RECEIPT,
            of_approval=approval_id,
            at_seq=receipt.seq,
            uri=receipt.store_uri,
            version=receipt.store_version,
        )
