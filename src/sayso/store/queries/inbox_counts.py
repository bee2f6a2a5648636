"""Counts of the approvals that a caller may see."""

from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, bindparam, func, literal_column, select, true

from sayso.domain.access import Caller, User
from sayso.domain.listing import InboxCounts
from sayso.protocol.times import DAY
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries.inbox_scans import count_approvals
from sayso.store.queries.inbox_statements import (
    IS_RECORDING,
    STATUS_CONDITIONS,
    QueryShape,
    Visibility,
    build_visibility_condition,
    disable_index,
    get_bound_agent_id,
    get_visibility,
)
from sayso.store.tables import IS_PENDING, approvals, projects


def count_open_approvals(tx: Transaction, caller: User) -> int:
    visibility, caller_values = get_visibility(caller)
    return count_approvals(tx, QueryShape(visibility, "open", None, frozenset(), 0), caller_values | {"now": tx.now})


@lru_cache
def _build_counts_statement(visibility: Visibility, is_for_agent: bool) -> Statement:
    is_of_agent = disable_index(approvals.c.bound_agent_id == bindparam("agent_id")) if is_for_agent else true()

    is_visible = build_visibility_condition(visibility, approvals.c.project_id)
    is_visible = is_visible if visibility == "all" else disable_index(is_visible)

    def build_count_query(*conditions: ColumnElement[bool]) -> Any:
        return select(func.count()).select_from(approvals).where(is_visible, is_of_agent, *conditions)

    count_queries = (
        build_count_query(literal_column(IS_PENDING), approvals.c.expires_at > bindparam("now")),
        build_count_query(IS_RECORDING),
        build_count_query(STATUS_CONDITIONS["failed_resume"]),
        build_count_query(approvals.c.decided_at >= bindparam("midnight")),
        select(func.count()).select_from(projects).where(build_visibility_condition(visibility, projects.c.id)),
    )
    return Statement(select(*(count_query.scalar_subquery() for count_query in count_queries)))


def get_inbox_counts(tx: Transaction, caller: Caller) -> InboxCounts:
    visibility, caller_values = get_visibility(caller)
    agent_id = get_bound_agent_id(caller)
    [(undecided, recording, failed_resume, decided_today, project_count)] = tx.fetch_all(
        _build_counts_statement(visibility, agent_id is not None),
        **caller_values,
        agent_id=agent_id,
        now=tx.now,
        midnight=tx.now - tx.now % DAY,
    )
    return InboxCounts(undecided + recording, failed_resume, decided_today, project_count)
