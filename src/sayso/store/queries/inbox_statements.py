"""The SQL of an inbox list, for each combination of filters."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, bindparam, false, func, literal_column, not_, or_, select, true

from sayso.domain.access import Caller, ProjectKey
from sayso.domain.approval import State
from sayso.protocol.envelope import Verdict
from sayso.protocol.executions import ExecutionStatus
from sayso.store.engine.statement import Statement
from sayso.store.queries import holds, inbox_addressees, inbox_filters, search
from sayso.store.queries.inbox_filters import leading_terms
from sayso.store.queries.roles import select_joined_project_ids
from sayso.store.tables import (
    HAS_OPEN_STATE,
    IS_OPEN,
    IS_PENDING,
    IS_UNANSWERED,
    addressees,
    approvals,
    projects,
    requests,
)

# The projects that a caller can see: all of them, those that the user is a member of, or a single one.
type Visibility = Literal["all", "joined", "own"]
# The index that a scan starts from. "other" is that of the open approvals, a rare status, the addressees or the search.
type _LeadingIndex = Literal["project", "execution", "run", "term", "other"]

_INDEX_BY_COLUMN: dict[str, _LeadingIndex] = {
    "run_key": "run",
    "execution": "execution",
    "project_id": "project",
    "risk": "project",
    "bound_agent_id": "project",
}

_has_open_state: ColumnElement[bool] = literal_column(f"({HAS_OPEN_STATE})")
_is_open = and_(
    literal_column(f"({IS_OPEN})"),
    or_(not_(literal_column(f"({IS_PENDING})")), approvals.c.expires_at > bindparam("now")),
    or_(_has_open_state, approvals.c.usable_until + 0 > bindparam("now")),
)
_is_unsettled = and_(_is_open, _has_open_state)
_SCOPE_CONDITIONS = {"all": true(), "open": _is_open, "closed": not_(_is_open)}
# Users see an unused approval as open, because they can revoke it. For the agent it is decided.
_SCOPE_CONDITIONS_FOR_KEYS = {"all": true(), "open": _is_unsettled, "closed": not_(_is_unsettled)}

STATUS_CONDITIONS = {
    None: true(),
    "pending": and_(_is_unsettled, approvals.c.state != State.RESUME_FAILED.value),
    "failed_resume": and_(literal_column(IS_UNANSWERED), approvals.c.state == State.RESUME_FAILED.value),
    "decided": or_(approvals.c.state == State.DONE.value, approvals.c.state == State.RESUMING.value),
    "expired": and_(literal_column(IS_UNANSWERED), approvals.c.state == State.EXPIRED.value),
    "cancelled": and_(literal_column(IS_UNANSWERED), approvals.c.state == State.CANCELLED.value),
}
IS_RECORDING = and_(literal_column(IS_UNANSWERED), approvals.c.state == State.RECORDING.value)
# A query with `paused` is run for each paused project, because the setting is encrypted.
_HELD_CONDITIONS = {
    None: true(),
    "evidence": IS_RECORDING,
    "paused": and_(_is_open, approvals.c.usable_until + 0 > bindparam("now")),
}
_joined_project_ids = select_joined_project_ids("caller_id")


def get_visibility(caller: Caller) -> tuple[Visibility, dict[str, str]]:
    if isinstance(caller, ProjectKey):
        return "own", {"own_project": caller.project.id, "caller_id": caller.id}
    return "all" if caller.is_admin else "joined", {"caller_id": caller.id}


def get_bound_agent_id(caller: Caller) -> str | None:
    return caller.agent_id if isinstance(caller, ProjectKey) else None


def build_visibility_condition(visibility: Visibility, project_id: ColumnElement[Any]) -> ColumnElement[bool]:
    if visibility == "own":
        return project_id == bindparam("own_project")
    if visibility == "joined":
        return project_id.in_(_joined_project_ids)
    return true()


def disable_index(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Wrap `condition` in an expression that no index matches, and that PostgreSQL expects half of the rows to meet.

    Otherwise the planner may scan a project's whole history to find its few open approvals, or expect so few matches
    that it sorts all of them instead of reading one page in index order.
    """
    return func.coalesce(condition, false())


class QueryShape(NamedTuple):
    """Everything that determines a list query's SQL. It is the key of the statement caches."""

    visibility: Visibility
    scope: str
    status: str | None
    filters: frozenset[str]
    word_count: int
    is_for_key: bool = False
    short_hex_word_count: int = 0
    held: str | None = None

    @property
    def leading_index(self) -> _LeadingIndex:
        if "run_key" in self.filters:
            return "run"
        if "leading_term" in self.filters:
            return "term"
        if self.scope == "open" or self.status not in (None, "decided") or "mine" in self.filters or self.held:
            return "other"
        return "execution" if "execution" in self.filters else "project"


type Partition = tuple[QueryShape, dict[str, Any]]  # A query and its parameters.


class ListRow(NamedTuple):
    id: str
    state: State  # The stored string, which compares equal to the enum member.
    action_name: bytes
    origin: str
    project_id: str
    project_name: str
    created_at: int
    expires_at: int
    verdict: Verdict | None
    headline: bytes
    usable_until: int | None
    execution: ExecutionStatus | None
    progress: bytes  # For a user, null unless the approval can be held.
    pause: bytes = b""  # Selected only for a project key.


class _ScanStatements(NamedTuple):
    select_rows: Statement
    count_rows: Statement


def _select_ids(shape: QueryShape, leading_index: _LeadingIndex) -> Select[Any]:
    """Select only ids, which an index often covers, so that other columns are read only for the returned page."""

    def restrict_to_index(index: _LeadingIndex, condition: ColumnElement[bool]) -> ColumnElement[bool]:
        return condition if index == leading_index else disable_index(condition)

    state_condition = and_(
        (_SCOPE_CONDITIONS_FOR_KEYS if shape.is_for_key else _SCOPE_CONDITIONS)[shape.scope],
        STATUS_CONDITIONS[shape.status],
        _HELD_CONDITIONS[shape.held],
    )
    if leading_index in ("run", "term"):  # No partial index on the state matches this expression.
        state_condition = disable_index(state_condition)
    filter_conditions = {
        **{
            name: restrict_to_index(index, approvals.c[name] == bindparam(name))
            for name, index in _INDEX_BY_COLUMN.items()
        },
        **inbox_filters.build_conditions(
            leading_terms.c.approval_id if leading_index == "term" else approvals.c.id, is_for_key=shape.is_for_key
        ),
    }
    is_visible = build_visibility_condition(shape.visibility, approvals.c.project_id)
    if shape.visibility == "joined" or (shape.visibility == "own" and leading_index != "project"):
        is_visible = disable_index(is_visible)
    query = (
        select(approvals.c.id)
        .where(is_visible, state_condition)
        .where(
            *(
                search.ContainsWord(index, is_short_hex=index < shape.short_hex_word_count)
                for index in range(shape.word_count)
            )
        )
        .where(*(condition for name, condition in filter_conditions.items() if name in shape.filters))
    )
    if leading_index == "term":
        query = query.join_from(approvals, leading_terms, leading_terms.c.approval_id == approvals.c.id)
        query = query.where(leading_terms.c.term == bindparam("leading_term"))
    elif "leading_term" in shape.filters:
        query = query.where(inbox_filters.build_term_condition("leading_term"))
    if shape.word_count:
        query = query.join_from(approvals, requests)
    if "addressee" in shape.filters:
        query = query.join_from(approvals, addressees).where(addressees.c.user_id == bindparam("addressee"))
    elif "mine" in shape.filters:
        query = query.where(inbox_addressees.IS_ADDRESSED_TO_CALLER)
    return query.limit(bindparam("limit"))


def _build_rows_statement(shape: QueryShape, ids: Select[Any], order: ColumnElement[Any]) -> Statement:
    """Select the fields of `ListRow` for `ids`."""
    query = select(
        approvals.c.id,
        approvals.c.state,
        approvals.c.action_name,
        projects.c.origin,
        approvals.c.project_id,
        projects.c.name,
        approvals.c.created_at,
        approvals.c.expires_at,
        approvals.c.verdict,
        requests.c.headline,
        approvals.c.usable_until,
        approvals.c.execution,
        *((approvals.c.progress, requests.c.pause) if shape.is_for_key else (holds.PROGRESS_IF_HOLDABLE,)),
    )
    query = query.join_from(approvals, requests).join_from(approvals, projects)
    return Statement(query.where(approvals.c.id.in_(ids.correlate(None))).order_by(order.desc()))


@lru_cache(maxsize=512)
def build_scan_statements(shape: QueryShape) -> _ScanStatements:
    id_column = addressees.c.approval_id if "addressee" in shape.filters else approvals.c.id
    id_column = leading_terms.c.approval_id if shape.leading_index == "term" else id_column
    ids = _select_ids(shape, shape.leading_index).order_by(id_column.desc())
    return _ScanStatements(
        _build_rows_statement(shape, ids, approvals.c.id), Statement(select(func.count()).select_from(ids.subquery()))
    )


@lru_cache(maxsize=512)
def build_search_statements(shape: QueryShape) -> tuple[Statement, Statement]:
    """Return a statement that scans the requests not yet in the search index, and one that queries the index."""
    ids = _select_ids(shape._replace(filters=shape.filters - {"cursor"}), "other")
    number, rowid = requests.c.number, search.index.c.rowid
    unindexed_ids = ids.where(number > bindparam("through"), number < bindparam("before")).order_by(number.desc())
    indexed_ids = (
        ids.join(search.index, rowid == number)
        .where(rowid < bindparam("before"), search.index.c.search_index.match(bindparam("expression")))
        .order_by(rowid.desc())
    )
    return _build_rows_statement(shape, unindexed_ids, number), _build_rows_statement(shape, indexed_ids, number)
