"""The conditions of the inbox's term, outcome and period filters, by the name of their parameter."""

from typing import Any

from sqlalchemy import BigInteger, ColumnElement, bindparam, exists, func, literal_column, or_, select

from sayso.domain.filter_terms import WAIT_LIMITS_MS, list_query_terms, list_wait_terms
from sayso.domain.listing import InboxQuery
from sayso.protocol.envelope import APPROVING
from sayso.protocol.ids import get_first_id_at
from sayso.protocol.periods import ResolvedPeriod
from sayso.protocol.times import MINUTE
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.tables import approval_terms, approvals

_MAX_TERM_COUNT = 5
# An id is generated shortly before the transaction that sets `created_at`, and nodes' clocks differ.
_MAX_ID_SKEW_MS = MINUTE

leading_terms = approval_terms.alias("leading_terms")

_COUNT_TERM = Statement(
    select(func.count()).select_from(
        select(approval_terms.c.approval_id)
        .where(approval_terms.c.term == bindparam("term"))
        .order_by(approval_terms.c.approval_id)
        .limit(bindparam("limit"))
        .subquery()
    )
)
# The concatenation keeps the planner on `approvals_by_decision_time`.
_GET_OLDEST_DECIDED_ID = Statement(
    select(func.min(approvals.c.id + literal_column("''"))).where(
        approvals.c.decided_at >= bindparam("start"), approvals.c.decided_at < bindparam("end")
    )
)
_decided_at = select(approvals.c.decided_at).where(approvals.c.id == approval_terms.c.approval_id).scalar_subquery()
_GET_OLDEST_DECIDED_ID_WITH_TERM = Statement(
    select(approval_terms.c.approval_id)
    .where(approval_terms.c.term == bindparam("term"))
    .where(approval_terms.c.approval_id >= bindparam("min_id"), approval_terms.c.approval_id < bindparam("cursor"))
    .where(_decided_at >= bindparam("start", type_=BigInteger), _decided_at < bindparam("end", type_=BigInteger))
    .order_by(approval_terms.c.approval_id)
    .limit(1)
)


def build_conditions(approval_id: ColumnElement[Any], *, is_for_key: bool) -> dict[str, ColumnElement[bool]]:
    """`approval_id` is the id column of the index that the scan starts from."""
    # The time of a decision would show a project key that one exists before it is released.
    time = approvals.c.created_at if is_for_key else func.coalesce(approvals.c.decided_at, approvals.c.created_at)
    return {
        "cursor": approval_id < bindparam("cursor"),
        "min_id": approval_id >= bindparam("min_id"),
        "start": time >= bindparam("start", type_=BigInteger),
        "end": time < bindparam("end", type_=BigInteger),
        "verdict": approvals.c.verdict == bindparam("verdict"),
        "is_approved": or_(*(approvals.c.verdict == verdict for verdict in sorted(APPROVING))),
        **{f"term_{index}": build_term_condition(f"term_{index}") for index in range(_MAX_TERM_COUNT)},
    }


def build_term_condition(parameter_name: str) -> ColumnElement[bool]:
    return exists().where(
        approval_terms.c.term == bindparam(parameter_name), approval_terms.c.approval_id == approvals.c.id
    )


def sort_terms_by_count(tx: Transaction, query: InboxQuery, max_count: int) -> tuple[list[int], bool]:
    """Return the terms of `query`, rarest first, and whether any has at most `max_count` approvals."""
    counts = {term: tx.fetch_scalar(_COUNT_TERM, term=term, limit=max_count + 1) for term in list_query_terms(query)}
    return sorted(counts, key=counts.__getitem__), any(count <= max_count for count in counts.values())


def bind_period(period: ResolvedPeriod, cursor: str | None) -> dict[str, Any]:
    """Return the period's parameters. `min_id` excludes approvals that were requested before it."""
    values: dict[str, Any] = {}
    if period.start is not None:
        values |= {"start": period.start, "min_id": get_first_id_at("apr", period.start - _MAX_ID_SKEW_MS)}
    if period.end is not None:
        end_id = get_first_id_at("apr", period.end + _MAX_ID_SKEW_MS)
        values |= {"end": period.end, "cursor": min(cursor or end_id, end_id)}
    return values


def find_oldest_decided_id(tx: Transaction, start: int, end: int | None) -> str | None:
    """Return an id that is at most the lowest among the approvals requested before `start` and decided in the period.

    An approval that waited for at most a limit was requested within that limit before `start`, so each query is short.
    """
    end, cursor = end or 2**62, get_first_id_at("apr", start)
    oldest_ids = [tx.fetch_scalar(_GET_OLDEST_DECIDED_ID, start=start, end=min(end, start + WAIT_LIMITS_MS[0]))]
    oldest_ids += [
        tx.fetch_scalar(
            _GET_OLDEST_DECIDED_ID_WITH_TERM,
            term=term,
            min_id=get_first_id_at("apr", start - limit_ms - _MAX_ID_SKEW_MS),
            cursor=cursor,
            start=start,
            end=end,
        )
        for limit_ms in WAIT_LIMITS_MS
        for term in list_wait_terms(limit_ms)
    ]
    return min(filter(None, oldest_ids), default=None)
