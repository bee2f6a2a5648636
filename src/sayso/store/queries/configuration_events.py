"""Configuration events. Their bodies stay in the database, whatever the project's sink is."""

from collections import Counter
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, func, insert, select, text

from sayso.domain.routing import Routing
from sayso.evidence.configuration_events import (
    ConfigurationEventType,
    build_configuration_entry,
    build_configuration_event,
    get_rules_subject,
    get_setting_subject,
)
from sayso.evidence.log_record import Entry
from sayso.protocol.decisions import Decider
from sayso.protocol.exact_json import JsonObject, dumps, loads
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries.batching import collect_batch
from sayso.store.tables import approval_subjects, approvals, configuration_events, projects

_PAGE_SIZE = 1000

_columns = configuration_events.c
_this_project = _columns.project_id == bindparam("project")
_this_subject = _columns.subject == bindparam("subject")
_this_type = _columns.event_type == bindparam("event_type")
_is_snapshot = text("event_type IN ('project_created', 'baseline_recorded')")
_in_range = (_this_project, _columns.log_index >= bindparam("start"), _columns.log_index < bindparam("end"))
_select_logged = select(_columns.log_index, _columns.event_type, _columns.content_sha256, _columns.body).order_by(
    _columns.log_index
)

_INSERT = Statement(insert(configuration_events))
_FIND = Statement(select(_columns.event_id).where(_this_subject, _this_project, _this_type).limit(1))
_LIST_PROJECTS = Statement(
    select(_columns.project_id).where(_this_subject, _this_type).distinct().order_by(_columns.project_id)
)
_COUNT_BY_PROJECT = Statement(
    select(_columns.project_id, func.count()).where(_this_subject, _this_type).group_by(_columns.project_id)
)
_FIND_BODY = Statement(select(_columns.body).where(_this_subject, _this_project).limit(1))
_LIST_BODIES = Statement(select(_columns.body).where(_this_subject, _this_project))
_LIST_FOR_SUBJECT = Statement(_select_logged.where(_this_subject, _this_project, _columns.log_index.is_not(None)))
_LIST_PROJECTS_WITHOUT_SNAPSHOT = Statement(
    select(projects.c.id).where(
        ~select(_columns.event_id).where(_columns.subject == projects.c.id, _is_snapshot).exists()
    )
)
_GET_PROGRESS = Statement(select(approvals.c.progress).where(approvals.c.id == bindparam("approval_id")))
_LINK_APPROVAL = Statement(lambda insert_into: insert_into(approval_subjects).on_conflict_do_nothing())
_LIST_SIZES = Statement(
    select(_columns.log_index, func.length(_columns.body))
    .where(*_in_range)
    .order_by(_columns.log_index)
    .limit(_PAGE_SIZE)
)
_LIST_RANGE = Statement(_select_logged.where(*_in_range))
_LIST_FOR_APPROVAL = Statement(
    _select_logged.join_from(
        approval_subjects, configuration_events, approval_subjects.c.subject == _columns.subject
    ).where(approval_subjects.c.approval_id == bindparam("approval_id"), _this_project, _columns.log_index.is_not(None))
)


class _RoutedProgress(msgspec.Struct):
    """Decodes only this member of an `ApprovalProgress`."""

    routing: Routing = Routing()


class LoggedConfigurationEvent(NamedTuple):
    log_index: int
    event_type: str
    content_sha256: str
    body: bytes

    @property
    def entry(self) -> Entry:
        return build_configuration_entry(self.event_type, self.content_sha256)


def insert_event(
    tx: Transaction,
    project_id: str,
    event_type: ConfigurationEventType,
    subject: str,
    actor: Decider | None,
    data: JsonObject,
) -> str:
    """Record a change to the object `subject`, and return the event's id. The log appends it in the background."""
    event = build_configuration_event(project_id, event_type, tx.now, actor, data)
    tx.execute(
        _INSERT,
        event_id=event["event_id"],
        project_id=project_id,
        event_type=event_type,
        subject=subject,
        occurred_at=tx.now,
        content_sha256=event["integrity"]["content_sha256"],
        log_index=None,
        body=dumps(event),
    )
    return str(event["event_id"])


def has_event(tx: Transaction, project_id: str, event_type: ConfigurationEventType, subject: str) -> bool:
    return tx.fetch_one(_FIND, project=project_id, event_type=event_type, subject=subject) is not None


def list_projects_with_event(tx: Transaction, event_type: ConfigurationEventType, subject: str) -> list[str]:
    return [project_id for (project_id,) in tx.fetch_all(_LIST_PROJECTS, event_type=event_type, subject=subject)]


def count_events_by_project(tx: Transaction, event_type: ConfigurationEventType, subject: str) -> Counter[str]:
    return Counter(dict(tx.fetch_all(_COUNT_BY_PROJECT, event_type=event_type, subject=subject)))


def list_projects_without_snapshot(tx: Transaction) -> list[str]:
    return [project_id for (project_id,) in tx.fetch_all(_LIST_PROJECTS_WITHOUT_SNAPSHOT)]


def find_body(tx: Transaction, project_id: str, subject: str) -> bytes | None:
    """For a `subject` that has at most one event. It may not be in the log yet."""
    row = tx.fetch_one(_FIND_BODY, project=project_id, subject=subject)
    return row[0] if row else None


def list_previous_values(tx: Transaction, project_id: str, setting_name: str) -> list[object]:
    """Return the value that each recorded change of the setting replaced, in no particular order."""
    rows = tx.fetch_all(_LIST_BODIES, project=project_id, subject=get_setting_subject(setting_name))
    return [loads(body)["data"]["from"] for (body,) in rows]


def decode_rules_subject(encoded_progress: bytes) -> str | None:
    """Return the subject of the rule version that routed an approval. It has no link, which would slow creation."""
    version = loads(encoded_progress, type=_RoutedProgress).routing.version
    return get_rules_subject(version) if version else None


def link_approval(tx: Transaction, approval_id: str, subject: str) -> None:
    """Include the events of `subject` in the approval's bundle."""
    tx.execute(_LINK_APPROVAL, approval_id=approval_id, subject=subject)


def list_approval_events(tx: Transaction, project_id: str, approval_id: str) -> list[LoggedConfigurationEvent]:
    """Return the events of the approval's linked subjects and of its rule version."""
    rows = tx.fetch_all(_LIST_FOR_APPROVAL, project=project_id, approval_id=approval_id)
    [(encoded_progress,)] = tx.fetch_all(_GET_PROGRESS, approval_id=approval_id)
    if subject := decode_rules_subject(encoded_progress):
        rows = [*rows, *tx.fetch_all(_LIST_FOR_SUBJECT, project=project_id, subject=subject)]
    return [LoggedConfigurationEvent(*row) for row in rows]


def list_next_events(tx: Transaction, project_id: str, start: int, end: int) -> list[LoggedConfigurationEvent]:
    """Return the first batch of the events with a log index in [`start`, `end`)."""
    indexes: list[int] = collect_batch(tx.fetch_all(_LIST_SIZES, project=project_id, start=start, end=end))
    rows = tx.fetch_all(_LIST_RANGE, project=project_id, start=start, end=indexes[-1] + 1) if indexes else []
    return [LoggedConfigurationEvent(*row) for row in rows]
