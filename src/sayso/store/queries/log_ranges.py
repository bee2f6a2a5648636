"""Reads the events of a range of a project's log, and what their chains have outside that range."""

from collections import defaultdict

from sqlalchemy import and_, bindparam, func, null, select, union_all

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries.batching import collect_batch
from sayso.store.queries.configuration_events import LoggedConfigurationEvent, decode_rules_subject
from sayso.store.queries.exports import ESTIMATED_EVENT_BYTES, SELECT_EVENTS, StoredEvent
from sayso.store.tables import approval_subjects, approvals, configuration_events, events, requests

# Also the number of concurrent requests to a sink.
_PAGE_SIZE = 256

_configuration = configuration_events.c
_ranged_events = events.alias()
_events_in_range, _ranged_events_in_range, _configuration_in_range = (
    and_(
        table.c.project_id == bindparam("project"),
        table.c.log_index >= bindparam("start"),
        table.c.log_index < bindparam("end"),
    )
    for table in (events, _ranged_events, configuration_events)
)
_approval_ids = select(_ranged_events.c.approval_id).where(_ranged_events_in_range)
_columns_without_body = [null() if column is events.c.body else column for column in SELECT_EVENTS.selected_columns]

_LIST_SIZES = Statement(
    union_all(
        select(events.c.log_index, ESTIMATED_EVENT_BYTES)
        .select_from(events.join(approvals).join(requests))
        .where(_events_in_range),
        select(_configuration.log_index, func.length(_configuration.body)).where(_configuration_in_range),
    )
)
_LIST_EVENTS = Statement(SELECT_EVENTS.where(_events_in_range).order_by(None))
_LIST_CHAINS = Statement(
    SELECT_EVENTS.with_only_columns(*_columns_without_body)
    .where(events.c.approval_id.in_(_approval_ids))
    .order_by(None)
)
_GET_BODY = Statement(
    select(events.c.body).where(events.c.approval_id == bindparam("approval_id"), events.c.seq == bindparam("seq"))
)
_LIST_SUBJECTS = Statement(
    select(approval_subjects.c.approval_id, approval_subjects.c.subject).where(
        approval_subjects.c.approval_id.in_(_approval_ids)
    )
)
_LIST_PROGRESS = Statement(select(approvals.c.id, approvals.c.progress).where(approvals.c.id.in_(_approval_ids)))
_LIST_SUBJECT_EVENTS = Statement(
    select(_configuration.log_index, _configuration.event_type, _configuration.content_sha256, _configuration.body)
    .where(_configuration.subject == bindparam("subject"), _configuration.project_id == bindparam("project"))
    .where(_configuration.log_index + 0 < bindparam("size"))  # `+ 0` keeps the planner on the index of subjects.
)


def find_page_end(tx: Transaction, project_id: str, start: int, end: int) -> int:
    """Return the end index of the longest page from `start` that fits in one batch."""
    end = min(end, start + _PAGE_SIZE)
    sizes = sorted(tx.fetch_all(_LIST_SIZES, project=project_id, start=start, end=end))
    indexes: list[int] = collect_batch(sizes)
    return end if len(indexes) == len(sizes) else indexes[-1] + 1


def list_events(tx: Transaction, project_id: str, start: int, end: int) -> list[StoredEvent]:
    return [StoredEvent(*row) for row in tx.fetch_all(_LIST_EVENTS, project=project_id, start=start, end=end)]


def list_chains(tx: Transaction, project_id: str, start: int, end: int) -> dict[str, list[StoredEvent]]:
    """Return all events, without their bodies, of each approval that has an event in the range."""
    chains = defaultdict(list)
    for row in sorted(tx.fetch_all(_LIST_CHAINS, project=project_id, start=start, end=end), key=lambda row: row[:2]):
        chains[row[0]].append(StoredEvent(*row))
    return chains


def get_body(tx: Transaction, event: StoredEvent) -> bytes | None:
    row = tx.fetch_one(_GET_BODY, approval_id=event.approval_id, seq=event.seq)
    return row[0] if row else None


def list_subjects(tx: Transaction, project_id: str, start: int, end: int) -> list[tuple[str, str]]:
    """Return (approval id, subject) for the passkeys and the rule version of each approval with an event in range."""
    parameters = {"project": project_id, "start": start, "end": end}
    subjects = [(approval_id, subject) for approval_id, subject in tx.fetch_all(_LIST_SUBJECTS, **parameters)]
    for approval_id, progress in tx.fetch_all(_LIST_PROGRESS, **parameters):
        if subject := decode_rules_subject(progress):
            subjects.append((approval_id, subject))
    return subjects


def list_subject_events(tx: Transaction, project_id: str, subject: str, size: int) -> list[LoggedConfigurationEvent]:
    """Return the configuration events of `subject` with a log index below `size`."""
    rows = tx.fetch_all(_LIST_SUBJECT_EVENTS, project=project_id, subject=subject, size=size)
    return sorted(LoggedConfigurationEvent(*row) for row in rows)
