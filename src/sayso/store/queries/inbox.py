"""Pages of the approvals that a caller may see."""

from functools import cache, partial

from sayso.domain.access import Caller, ProjectKey
from sayso.domain.listing import ApprovalPage, InboxQuery, is_short_hex_word
from sayso.domain.runs import compute_run_key
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.periods import ResolvedPeriod
from sayso.store.engine.database import Transaction
from sayso.store.queries import inbox_filters, search
from sayso.store.queries import projects as project_queries
from sayso.store.queries.inbox_scans import add_terms, list_rows
from sayso.store.queries.inbox_statements import Partition, QueryShape, get_bound_agent_id, get_visibility
from sayso.store.queries.inbox_summaries import build_summary_for_key, build_summary_for_user


def _build_query(tx: Transaction, caller: Caller, query: InboxQuery, period: ResolvedPeriod) -> Partition | None:
    """Return None if the filters of `query` contradict each other."""
    visibility, caller_values = get_visibility(caller)
    filter_names = ("project_id", "risk", "execution", "cursor", "mine")
    filters = {name: value for name in filter_names if (value := getattr(query, name))}
    filters |= inbox_filters.bind_period(period, query.cursor)
    if agent_id := get_bound_agent_id(caller):
        filters["bound_agent_id"] = agent_id
    if query.run_id:
        filters["run_key"] = compute_run_key(query.run_id)
    status = query.status
    match query.outcome:
        case "accept":
            filters["verdict"] = query.outcome
        case "revoked":
            if status not in (None, "cancelled"):
                return None
            status, filters["is_approved"] = "cancelled", True
        case "succeeded" | "failed" if filters.setdefault("execution", query.outcome) != query.outcome:
            return None
    shape = QueryShape(
        visibility,
        query.scope,
        status,
        frozenset(filters),
        len(query.words),
        isinstance(caller, ProjectKey),
        sum(map(is_short_hex_word, query.words)),
        query.held,
    )
    words = search.bind_words(tx, query.words)
    return add_terms(tx, query, shape, {**caller_values, **words, **filters, "now": tx.now, "limit": query.limit + 1})


def list_approvals(tx: Transaction, caller: Caller, query: InboxQuery) -> ApprovalPage:
    for name in ("held", "reviewer", "outcome"):
        if getattr(query, name) and isinstance(caller, ProjectKey):  # It would reveal a decision that is not released.
            raise InvalidFieldError(name, "requires a personal token")
    period = query.resolve_period(tx.now)
    reported_period = period if query.has_period else None
    if (built_query := _build_query(tx, caller, query, period)) is None:
        return ApprovalPage([], None, reported_period)
    shape, values = built_query
    rows = list_rows(tx, caller, query, shape, values)
    # The last rows are those that were requested before the period and decided in it.
    if period.start is not None and len(rows) <= query.limit and not shape.is_for_key:
        oldest_id = inbox_filters.find_oldest_decided_id(tx, period.start, period.end)
        if oldest_id and oldest_id < values["min_id"]:
            rows = list_rows(tx, caller, query, shape, values | {"min_id": oldest_id})
    page_rows = rows[: query.limit]
    if isinstance(caller, ProjectKey):
        is_paused = caller.project.config.paused
        summaries = [summary for row in page_rows if (summary := build_summary_for_key(row, query, tx.now, is_paused))]
    else:
        is_project_paused = cache(partial(project_queries.is_project_paused, tx))
        summaries = [build_summary_for_user(row, tx.now, is_project_paused) for row in page_rows]
    return ApprovalPage(summaries, page_rows[-1].id if len(rows) > query.limit else None, reported_period)
