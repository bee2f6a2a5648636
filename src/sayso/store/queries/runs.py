"""Pages, totals and objections of one run. Every query is a bounded range scan of the index `approvals_of_run`."""

from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Integer, bindparam, case, func, literal_column, or_, select

from sayso.domain.approval import Approval, State, get_status
from sayso.domain.listing import Headline
from sayso.domain.runs import MAX_TOTALED_APPROVALS, PAGE_SIZE, RunEntry, RunPage, RunTotals, compute_run_key
from sayso.protocol.decisions import Decider, format_decider
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Row, Statement
from sayso.store.queries import holds
from sayso.store.tables import approvals, events, requests

_MAX_INLINE_DECISION_BYTES = 16_000
_MAX_SEARCHED_APPROVALS = 1000
_AFTER_ALL_IDS = "b"  # Every approval id starts with "apr_".


class RunReference(NamedTuple):
    project_id: str
    run_key: int


class _DecisionSummary(msgspec.Struct):
    """The part of a stored `Decision` that a run shows. The edited values are not decoded."""

    by: Decider
    at: int
    delta: dict[str, msgspec.Raw] | None = None
    on_behalf_of: Decider | None = None


# The concatenation keeps the planner from using the index `approvals_of_project`.
_in_run = (
    approvals.c.run_key == bindparam("run_key"),
    approvals.c.project_id + literal_column("''") == bindparam("project_id"),
)
_ids_before = (
    select(approvals.c.id)
    .where(*_in_run, approvals.c.id < bindparam("before"))
    .order_by(approvals.c.id.desc())
    .limit(bindparam("limit"))
    .subquery()
)
_ids_from_start = (
    select(approvals.c.id)
    .where(*_in_run, approvals.c.id >= bindparam("start"))
    .order_by(approvals.c.id)
    .limit(bindparam("limit"))
)
_FIND_START = Statement(select(func.min(_ids_before.c.id)))
_LIST_IDS = Statement(_ids_from_start)
_LIST_ENTRIES = Statement(
    select(
        approvals.c.id,
        approvals.c.state,
        approvals.c.created_at,
        approvals.c.expires_at,
        approvals.c.action_name,
        requests.c.headline,
        approvals.c.verdict,
        # An edit can have megabytes, so large decisions are read one at a time.
        case((func.length(approvals.c.decision) <= _MAX_INLINE_DECISION_BYTES, approvals.c.decision)),
        approvals.c.execution,
        select(func.max(events.c.occurred_at))
        .where(events.c.approval_id == approvals.c.id, events.c.event_type == "executed")
        .scalar_subquery(),
        holds.PROGRESS_IF_HOLDABLE,
    )
    .join_from(approvals, requests)
    .where(approvals.c.id.in_(_ids_from_start.correlate(None)))
    .order_by(approvals.c.id)
)
_GET_DECISION = Statement(select(approvals.c.decision).where(approvals.c.id == bindparam("approval_id")))
_latest = (
    select(approvals.c.state, approvals.c.verdict, approvals.c.execution, approvals.c.expires_at)
    .add_columns((approvals.c.expires_at <= bindparam("now")).label("is_past_deadline"))
    .where(*_in_run)
    .order_by(approvals.c.id.desc())
    .limit(MAX_TOTALED_APPROVALS)
    .subquery()
)
_COUNT_GROUPS = Statement(
    select(
        _latest.c.state, func.min(_latest.c.expires_at), _latest.c.verdict, _latest.c.execution, func.count()
    ).group_by(_latest.c.state, _latest.c.verdict, _latest.c.execution, _latest.c.is_past_deadline)
)
_FIND_UNCOUNTED = Statement(
    select(approvals.c.id).where(*_in_run).order_by(approvals.c.id.desc()).offset(MAX_TOTALED_APPROVALS).limit(1)
)
_searched_ids = select(approvals.c.id).where(*_in_run).order_by(approvals.c.id.desc()).limit(_MAX_SEARCHED_APPROVALS)
_LIST_UNACCEPTED = Statement(
    select(approvals.c.id)
    .join_from(approvals, requests)
    .where(
        approvals.c.id.in_(_searched_ids.correlate(None)),
        approvals.c.action_name == bindparam("action_name"),
        or_(
            approvals.c.state == State.CANCELLED.value,
            # A rule decides at creation, so this skips rejections by rules.
            (approvals.c.verdict != "accept") & (approvals.c.decided_at != approvals.c.created_at),
        ),
        or_(bindparam("any_args", type_=Integer) == 1, requests.c.proposed_sha256 == bindparam("proposed_sha256")),
    )
)

_decode_headline = msgspec.json.Decoder(Headline).decode
_decode_decision = msgspec.json.Decoder(_DecisionSummary).decode


def find_page_start(tx: Transaction, run: RunReference, before_id: str, distance: int = PAGE_SIZE) -> str | None:
    """Return the id that is `distance` approvals before `before_id`, or the first. None if none is before it."""
    start: str | None = tx.fetch_scalar(_FIND_START, **run._asdict(), before=before_id, limit=distance)
    return start


def get_page(tx: Transaction, run: RunReference, start: str, *, is_paused: bool) -> RunPage:
    values: dict[str, Any] = run._asdict()
    rows = tx.fetch_all(_LIST_ENTRIES, **values, start=start, limit=PAGE_SIZE + 1)
    previous_start, next_start = find_page_start(tx, run, start), rows[-1][0] if len(rows) > PAGE_SIZE else None
    return RunPage(
        entries=[_build_entry(tx, row, is_paused) for row in rows[:PAGE_SIZE]],
        first_start=previous_start and tx.fetch_scalar(_LIST_IDS, **values, start="", limit=1),
        previous_start=previous_start,
        next_start=next_start,
        last_start=next_start and find_page_start(tx, run, _AFTER_ALL_IDS),
    )


def _build_entry(tx: Transaction, row: Row, is_paused: bool) -> RunEntry:
    *columns, progress = row
    approval_id, state, created_at, expires_at, action_name, headline, verdict, encoded, execution, reported_at = (
        columns
    )
    decision = _decode_decision(encoded or tx.fetch_scalar(_GET_DECISION, approval_id=approval_id)) if verdict else None
    return RunEntry(
        id=approval_id,
        status=get_status(state, expires_at, tx.now),
        action_name=action_name.decode(),
        preview=_decode_headline(headline).preview,
        created_at=created_at,
        verdict=verdict,
        decider=format_decider(decision.by, decision.on_behalf_of) if decision else None,
        decided_at=decision.at if decision else None,
        edited_keys=list(decision.delta or ()) if decision else [],
        execution=execution,
        reported_at=reported_at,
        hold=holds.decode_hold(state, verdict, progress, tx.now, is_paused=is_paused),
    )


def get_totals(tx: Transaction, run: RunReference) -> RunTotals:
    totals = RunTotals()
    for state, expires_at, verdict, execution, count in tx.fetch_all(_COUNT_GROUPS, **run._asdict(), now=tx.now):
        totals.add_group(get_status(state, expires_at, tx.now), verdict, execution, count)
    if totals.request_count == MAX_TOTALED_APPROVALS:
        totals.is_partial = tx.fetch_one(_FIND_UNCOUNTED, **run._asdict()) is not None
    return totals


def list_unaccepted_ids(tx: Transaction, approval: Approval, *, any_args: bool) -> list[str]:
    """Return the latest approvals of the same run and action that were cancelled, or decided other than by accept."""
    rows = tx.fetch_all(
        _LIST_UNACCEPTED,
        project_id=approval.project_id,
        run_key=compute_run_key(approval.request.pause.run_id),
        action_name=approval.envelope.action.name.encode(),
        any_args=int(any_args),
        proposed_sha256=approval.request.proposed_sha256,
    )
    return [approval_id for (approval_id,) in rows]
