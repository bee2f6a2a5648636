"""Exports a project's decisions as CSV, with the current state of each approval."""

from collections.abc import AsyncIterator
from functools import partial

from sayso.domain.execution import get_execution_status
from sayso.domain.redaction import Redactor
from sayso.evidence.decision_rows import DecisionRow, encode_header, encode_rows
from sayso.protocol.periods import ResolvedPeriod
from sayso.services.evidence.approval_rows import build_approval_row, redact_row
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import audit, decided_approvals, projects
from sayso.store.queries.decided_approvals import Cursor


async def stream_csv(db: Database, project_id: str, period: ResolvedPeriod) -> AsyncIterator[bytes]:
    """Yield the decisions that were made in `period`, in the order of their times."""

    def read_page(tx: Transaction, after: Cursor) -> tuple[bytes, Cursor | None]:
        redactor = Redactor(projects.get_existing_project(tx, project_id))
        cursors = decided_approvals.list_next_decisions(tx, project_id, after, period.end)
        results = audit.load_approval_batch(tx, [cursor.approval_id for cursor in cursors])
        rows = (_build_current_row(result, tx.now, redactor) for result in results if result)
        return encode_rows(filter(None, rows)), cursors[len(results) - 1] if results else None

    yield encode_header()
    after: Cursor | None = Cursor(period.start or 0, "")
    while after is not None:
        chunk, after = await db.read(partial(read_page, after=after))
        yield chunk


def _build_current_row(result: audit.ApprovalWithChain, now: int, redactor: Redactor) -> DecisionRow | None:
    approval = result.approval
    if (row := build_approval_row(approval, result.chain)) is None:
        return None
    # The API's values, which also depend on state that no event records.
    row |= {"status": approval.get_status(now), "execution": get_execution_status(approval) or ""}
    return redact_row(row, approval, redactor)
