"""Reads a period of one project for an audit archive: yields its CSV rows, and fills the report's summary."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from functools import partial

from sayso.domain.approval import Approval
from sayso.domain.project import Project
from sayso.domain.redaction import Redactor
from sayso.domain.teams import is_team_reference
from sayso.evidence.configuration_events import ConfigurationEvent
from sayso.evidence.decision_filters import DecisionFilters
from sayso.evidence.decision_rows import DecisionRow, encode_rows
from sayso.protocol.exact_json import dumps, loads
from sayso.protocol.times import from_iso
from sayso.services.evidence.approval_rows import build_approval_row, redact_row
from sayso.services.evidence.audit_summary import AuditSummary, ExceptionType, ReportItem
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import audit, configuration_events, users
from sayso.store.queries.audit import ApprovalWithChain, EventHeader

_INDEXES_PER_READ = 256


@dataclass
class _Batch:
    """The result of one read. It is added to the summary afterwards, because a transaction function can be rerun."""

    next_index: int
    rows: list[DecisionRow] = field(default_factory=list)
    csv_lines: bytes = b""
    exceptions: list[tuple[ExceptionType, ReportItem]] = field(default_factory=list)
    undecided_types: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ProjectScan:
    """`indexes` is the log range that the archive's evidence covers, so the CSV states nothing that it lacks."""

    project: Project
    indexes: range
    start: int
    end: int
    filters: DecisionFilters
    is_for_reader: bool

    async def iter_csv_lines(self, db: Database, summary: AuditSummary) -> AsyncIterator[bytes]:
        index = self.indexes.start
        while index < self.indexes.stop:
            batch = await db.read(partial(self._read_batch, first_index=index))
            for row in batch.rows:
                summary.add_decision(row)
            for exception_type, item in batch.exceptions:
                summary.exceptions[exception_type].append(item)
            summary.undecided_counts.update(batch.undecided_types)
            index = batch.next_index
            yield batch.csv_lines

    async def add_configuration_changes(self, db: Database, summary: AuditSummary) -> None:
        index = self.indexes.start
        while result := await db.read(partial(self._read_configuration_changes, first_index=index)):
            items, index = result
            for item in items:
                summary.configuration_changes.append(item)

    def _read_configuration_changes(self, tx: Transaction, first_index: int) -> tuple[list[ReportItem], int] | None:
        logged_events = configuration_events.list_next_events(tx, self.project.id, first_index, self.indexes.stop)
        items = []
        for logged_event in logged_events:
            event = loads(logged_event.body, type=ConfigurationEvent)
            if self.start <= (at := from_iso(event.occurred_at)) < self.end:
                actor = event.actor.display if event.actor else "The operator or the server"
                items.append(ReportItem(at, self.project.id, "", event.event_type, actor, _describe_value(event.data)))
        return (items, logged_events[-1].log_index + 1) if logged_events else None

    def _read_batch(self, tx: Transaction, first_index: int) -> _Batch:
        indexes = range(first_index, min(first_index + _INDEXES_PER_READ, self.indexes.stop))
        batch, redactor = _Batch(indexes.stop), Redactor(self.project)
        events = audit.list_reportable_events(tx, self.project.id, indexes, self.start, self.end)
        results = audit.load_approval_batch(tx, [event.approval_id for event in events])
        for event, result in zip(events, results, strict=False):
            if result:
                self._add_event(tx, batch, event, result, redactor)
        if len(results) < len(events) and (next_index := events[len(results)].log_index) is not None:
            batch.next_index = next_index
        batch.csv_lines = encode_rows(batch.rows)
        return batch

    def _is_logged_by_period_end(self, event: EventHeader) -> bool:
        return event.occurred_at < self.end and event.log_index is not None and event.log_index < self.indexes.stop

    def _add_event(
        self, tx: Transaction, batch: _Batch, event: EventHeader, result: ApprovalWithChain, redactor: Redactor
    ) -> None:
        approval, chain = result.approval, list(filter(self._is_logged_by_period_end, result.chain))
        row = build_approval_row(approval, chain)
        if not (self.filters.matches_row(self._conceal_secrets(row)) if row else self._matches_undecided(approval)):
            return
        row = row and redact_row(row, approval, redactor)
        if row and event.event_type == "decided":
            batch.rows.append(row)
        elif row is None and event.event_type in ("expired", "cancelled"):
            batch.undecided_types.append(event.event_type)
        action = row["action"] if row else redactor.redact_text(approval.envelope.action.name)
        for exception_type, actor, detail in _list_exceptions(tx, event, approval, chain, row, redactor):
            item = ReportItem(event.occurred_at, self.project.id, approval.id, action, actor, detail)
            batch.exceptions.append((exception_type, item))

    def _matches_undecided(self, approval: Approval) -> bool:
        envelope = approval.envelope
        cells = {
            "action": envelope.action.name,
            "agent_id": envelope.agent_id or "",
            "system_id": envelope.system_id or "",
            "erased": "true" if approval.progress.is_erased else "",
        }
        return not (self.filters.reviewer or self.filters.outcome) and self.filters.matches_request(
            self._conceal_secrets(cells)
        )

    def _conceal_secrets(self, cells: DecisionRow) -> DecisionRow:
        """A filter that matched a secret would confirm a reader's guess of it.

        The verifier does not apply the filters to such an approval, because its events are withheld.
        """
        if not (self.is_for_reader and (self.filters.action or self.filters.agent)):
            return cells
        redactor = Redactor(self.project)
        redacted_cells = {column: redactor.redact_text(cells[column]) for column in ("action", "agent_id")}
        return cells | redacted_cells if redactor.secret_count else cells


def _describe_value(value: object) -> str:
    """Return a configuration event's `data` as text. It names a user by `display`, and omits empty members."""
    match value:
        case str(text) | {"display": str(text)}:
            return text
        case dict(members):
            return "; ".join(
                f"{name}: {text}"
                for name, member in members.items()
                if (member is not None or name in ("from", "to")) and (text := _describe_value(member))
            )
        case list(elements):
            return ", ".join(f"({text})" if "; " in text else text for text in map(_describe_value, elements))
    return dumps(value).decode()


def _describe_reviewer(tx: Transaction, reference: str) -> str:
    """A team, or a user who has been removed, is named by its reference."""
    user = None if is_team_reference(reference) else users.get_user(tx, reference)
    return user.decider.display if user else reference


def _list_exceptions(
    tx: Transaction,
    event: EventHeader,
    approval: Approval,
    chain: list[EventHeader],
    row: DecisionRow | None,
    redactor: Redactor,
) -> Iterator[tuple[ExceptionType, str, str]]:
    """Yield the type, the actor and the detail of each exception that `event` stands for."""
    progress = approval.progress
    previous_types = [previous.event_type for previous in chain if previous.seq < event.seq]
    if event.event_type == "rerouted":
        reroute = progress.reroutes[previous_types.count("rerouted")]
        reviewers = [_describe_reviewer(tx, reference) for reference in reroute.reviewers]
        detail = f"To {', '.join(reviewers)}. {redactor.redact_text(reroute.reason)}"
        yield ExceptionType.REROUTE, reroute.by.display, detail
    if row is None:
        return
    if event.event_type == "cancelled" and row["revoked_at"] and progress.cancellation:
        yield ExceptionType.REVOCATION, row["revoked_by"], redactor.redact_text(progress.cancellation.reason or "")
    if event.event_type == "resume_failed" and "resume_failed" not in previous_types:
        yield ExceptionType.FAILED_DELIVERY, row["decided_by"], f"Status at the end of the period: {row['status']}"
    # For a decision in the period, the query omits the events of its use and its result.
    if row["execution"] == "failed" and event.event_type in ("decided", "executed"):
        yield ExceptionType.FAILED_EXECUTION, row["decided_by"], row["execution_summary"]
    is_first_use = event.event_type in ("resumed", "consumed") and "resumed" not in previous_types
    if row["execution"] == "unknown" and (event.event_type == "decided" or is_first_use):
        yield ExceptionType.UNKNOWN_EXECUTION, row["decided_by"], "Used, and no result by the end of the period"
