"""Daily outcome statistics, aggregated from the events in the log that end a request or an approval."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import BigInteger, and_, bindparam, delete, func, select

from sayso.domain.access import User
from sayso.domain.statistics import OutcomeStatistics, list_reviewer_outcomes
from sayso.protocol.exact_json import dumps, loads
from sayso.protocol.times import DAY
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, build_upsert
from sayso.store.queries.logged_events import ClosingEvent, ExecutedEvent, LoggedEvent, RequestedEvent
from sayso.store.tables import approvals, outcome_statistics, users

_MAX_NAME_LENGTH = 200
_ERASED_DIMENSIONS = ("agent", "reason")
_this_key = and_(*(column == bindparam(column.name) for column in outcome_statistics.primary_key))
_GET = Statement(select(outcome_statistics.c.tally).where(_this_key))
_DELETE = Statement(delete(outcome_statistics).where(_this_key))
_SAVE = build_upsert(outcome_statistics, "tally")
_LIST_SINCE = Statement(
    select(
        outcome_statistics.c.day, outcome_statistics.c.dimension, outcome_statistics.c.name, outcome_statistics.c.tally
    ).where(outcome_statistics.c.project_id == bindparam("project"), outcome_statistics.c.day >= bindparam("day"))
)
_GET_USER = Statement(
    select(users.c.id, users.c.email, users.c.name, users.c.role).where(users.c.id == bindparam("user_id"))
)
# The concatenation and the addition keep the planner from using an index other than `approvals_by_execution`.
_COUNT_UNKNOWN_EXECUTIONS = Statement(
    select(approvals.c.action_name, func.count())
    .where(approvals.c.execution == "unknown", approvals.c.project_id + "" == bindparam("project"))
    .where(approvals.c.decided_at + 0 >= bindparam("since", type_=BigInteger))
    .group_by(approvals.c.action_name)
)


class StatisticsKey(NamedTuple):
    day: int
    dimension: str
    name: str


def get_reviewer_name(tx: Transaction, reviewer: str) -> str:
    """Resolve a key of the `reviewer` dimension. Removed users keep their name."""
    row = tx.fetch_one(_GET_USER, user_id=reviewer)
    return User(*row).decider.display if row else reviewer


def add_outcomes(tx: Transaction, project_id: str, events: Iterable[LoggedEvent]) -> None:
    for key, statistics in _count_outcomes(events).items():
        _update_statistics(tx, project_id, key, OutcomeStatistics.add, statistics)


def subtract_content(tx: Transaction, project_id: str, events: Iterable[LoggedEvent]) -> None:
    """Subtract `events` from the statistics whose keys contain an approval's content (_ERASED_DIMENSIONS)."""
    for key, statistics in _count_outcomes(events).items():
        if key.dimension in _ERASED_DIMENSIONS:
            _update_statistics(tx, project_id, key, OutcomeStatistics.subtract, statistics)


def _count_outcomes(events: Iterable[LoggedEvent]) -> dict[StatisticsKey, OutcomeStatistics]:
    statistics_by_key: dict[StatisticsKey, OutcomeStatistics] = defaultdict(OutcomeStatistics)
    for event in events:
        if not isinstance(event, RequestedEvent):
            for dimension, name, outcome, duration_ms in _iter_outcomes(event):
                if name:
                    key = StatisticsKey(event.occurred_at // DAY, dimension, name[:_MAX_NAME_LENGTH])
                    statistics_by_key[key].record_outcome(outcome, duration_ms)
    return statistics_by_key


def _iter_outcomes(event: ClosingEvent | ExecutedEvent) -> Iterator[tuple[str, str | None, str, int | None]]:
    """Yield the dimension, name, outcome and duration of each count that `event` adds."""
    if isinstance(event, ExecutedEvent):
        yield "execution", event.action, event.status, None
        return
    decision, progress = event.decision, event.progress
    if event.event_type == "expired":
        outcome, is_by_user = "expired", False
    elif decision is None:
        outcome, is_by_user = "cancel", bool(progress.cancellation and progress.cancellation.by.kind == "human")
    elif event.event_type == "decided":
        outcome, is_by_user = decision.verdict, decision.by.kind != "service"
    else:  # The request was already counted at its `decided` event.
        if decision.approves:
            yield "revocation", event.action, "revoked", None
        return
    duration_ms = event.occurred_at - event.created_at if is_by_user else None
    yield "action", event.action, outcome, duration_ms
    yield "agent", event.agent_id, outcome, duration_ms
    yield "reason", decision.edit_reason if decision else None, outcome, duration_ms
    for reviewer, reviewer_outcome, acted_at in list_reviewer_outcomes(decision, progress):
        yield "reviewer", reviewer, reviewer_outcome, None if acted_at is None else acted_at - event.created_at


def _update_statistics(
    tx: Transaction,
    project_id: str,
    key: StatisticsKey,
    operation: Callable[[OutcomeStatistics, OutcomeStatistics], None],
    operand: OutcomeStatistics,
) -> None:
    key_values = {"project_id": project_id, **key._asdict(), "name": key.name.encode()}
    encoded_statistics = tx.fetch_scalar(_GET, **key_values)
    statistics = loads(encoded_statistics, type=OutcomeStatistics) if encoded_statistics else OutcomeStatistics()
    operation(statistics, operand)
    if statistics.total:
        tx.execute(_SAVE, **key_values, tally=dumps(statistics))
    else:
        tx.execute(_DELETE, **key_values)


def count_unknown_executions(tx: Transaction, project_id: str, day: int) -> list[tuple[str, int]]:
    """Return (action name, count) pairs. They are not aggregated from the log, because a result can still arrive."""
    rows = tx.fetch_all(_COUNT_UNKNOWN_EXECUTIONS, project=project_id, since=day * DAY)
    return [(action.decode()[:_MAX_NAME_LENGTH], count) for action, count in rows]


def iter_statistics_since(
    tx: Transaction, project_id: str, day: int
) -> Iterator[tuple[StatisticsKey, OutcomeStatistics]]:
    for row_day, dimension, name, encoded_statistics in tx.fetch_all(_LIST_SINCE, project=project_id, day=day):
        yield StatisticsKey(row_day, dimension, name.decode()), loads(encoded_statistics, type=OutcomeStatistics)
