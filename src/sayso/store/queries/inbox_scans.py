"""Runs an inbox query: chooses the index to start from, and splits the query into scans that an index orders."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

from sqlalchemy import bindparam, select

from sayso.domain.access import Caller, ProjectKey
from sayso.domain.filter_terms import list_column_terms, list_query_terms
from sayso.domain.listing import InboxQuery
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries import inbox_addressees, inbox_filters, search, term_pairs
from sayso.store.queries import projects as project_queries
from sayso.store.queries.inbox_statements import (
    ListRow,
    Partition,
    QueryShape,
    build_scan_statements,
    build_search_statements,
)
from sayso.store.queries.roles import select_joined_project_ids
from sayso.store.queries.term_pairs import IdRange
from sayso.store.tables import requests

MAX_COUNT = 999
_MAX_SEPARATELY_QUERIED_PROJECTS = 20

_GET_REQUEST_NUMBER = Statement(select(requests.c.number).where(requests.c.approval_id == bindparam("approval_id")))
_LIST_JOINED_PROJECT_IDS = Statement(select_joined_project_ids("caller_id").distinct())


def add_terms(tx: Transaction, query: InboxQuery, shape: QueryShape, values: dict[str, Any]) -> Partition:
    """Start the scan from the rarest term if it is rare, or if the other filters leave a long history to scan."""
    terms, has_rare_term = inbox_filters.sort_terms_by_count(tx, query, MAX_COUNT)
    names = [f"term_{index}" for index in range(len(terms))]
    may_be_long = shape.leading_index in ("project", "execution")
    if (terms and shape.leading_index != "run") and (
        has_rare_term or (may_be_long and _has_many_candidates(tx, _split_by_project(tx, shape, values)))
    ):
        names[0] = "leading_term"
    return shape._replace(filters=shape.filters.union(names)), values | dict(zip(names, terms, strict=True))


def list_rows(
    tx: Transaction, caller: Caller, query: InboxQuery, shape: QueryShape, values: dict[str, Any]
) -> list[ListRow]:
    if query.held == "paused" and not isinstance(caller, ProjectKey):
        paused_ids = [
            project.id for project, _ in project_queries.list_visible_projects(tx, caller) if project.config.paused
        ]
        partitions = _build_project_partitions(shape, values, paused_ids)
    else:
        partitions = _split_by_project(tx, shape, values)
    if query.mine and shape.leading_index not in ("run", "term"):
        partitions = _split_by_addressee(tx, caller, partitions)
    lazy_partitions = chain.from_iterable(_split_by_id_range(tx, query, partitions))
    if query.words and not query.held and search.has_fts_index(tx) and _has_many_candidates(tx, lazy_partitions):
        return _search_with_index(tx, query, shape, values)
    rows: list[ListRow] = []
    for range_partitions in _split_by_id_range(tx, query, partitions):
        rows += _scan_partitions(tx, range_partitions)
        if len(rows) > query.limit:
            break
    return rows


def _split_by_id_range(tx: Transaction, query: InboxQuery, partitions: list[Partition]) -> Iterator[list[Partition]]:
    """Yield the partitions of each range of ids, newest first. Skip the ranges in which two filters never coincide."""
    if len(partitions) != 1 or partitions[0][0].leading_index != "term":
        yield partitions
        return
    [(shape, values)], terms = partitions, list_query_terms(query)
    project_id = values.get("own_project", query.project_id)
    project_ids = _list_joined_project_ids(tx, values) if shape.visibility == "joined" else None
    pair_groups = [
        term_pairs.list_pairs(terms, list_column_terms(project_id=group_project_id, risk=query.risk))
        for group_project_id in ([project_id] if project_ids is None else project_ids)
    ]
    if not all(pair_groups):
        yield partitions
        return
    range_shape = shape._replace(filters=shape.filters.union(IdRange._fields))
    whole_range = IdRange(**{name: values[name] for name in IdRange._fields if name in values})
    for id_range in term_pairs.split_range(tx, whole_range, values["leading_term"], MAX_COUNT, pair_groups):
        yield [(range_shape, values | id_range._asdict())]


def _search_with_index(tx: Transaction, query: InboxQuery, shape: QueryShape, values: dict[str, Any]) -> list[ListRow]:
    cursor_number = tx.fetch_scalar(_GET_REQUEST_NUMBER, approval_id=query.cursor)
    expression = search.build_match_expression(query.words)
    values = values | {
        "expression": expression,
        "through": search.get_last_indexed_number(tx) if expression else 0,
        "before": 2**62 if cursor_number is None else cursor_number,
    }
    unindexed_statement, indexed_statement = build_search_statements(shape)
    rows = tx.fetch_all(unindexed_statement, **values)
    if expression:
        rows += tx.fetch_all(indexed_statement, **values)
    return [ListRow(*row) for row in rows]


def _scan_partitions(tx: Transaction, partitions: list[Partition]) -> list[ListRow]:
    rows = (
        ListRow(*row)
        for shape, values in partitions
        for row in tx.fetch_all(build_scan_statements(shape).select_rows, **values)
    )
    # An approval can be in the partitions of several addressees.
    return sorted({row.id: row for row in rows}.values(), key=attrgetter("id"), reverse=True)


def _split_by_addressee(tx: Transaction, caller: Caller, partitions: list[Partition]) -> list[Partition]:
    """No index orders the approvals of several addressees by id, so each is queried separately."""
    return [
        (shape._replace(filters=shape.filters | {"addressee"}), values | {"addressee": reference})
        for reference in inbox_addressees.list_caller_references(tx, caller.id)
        for shape, values in partitions
    ]


def _split_by_project(tx: Transaction, shape: QueryShape, values: dict[str, Any]) -> list[Partition]:
    """No index orders the approvals of several projects by id, so a member's projects are queried separately."""
    is_splittable = shape.visibility == "joined" and shape.leading_index == "project"
    project_ids = _list_joined_project_ids(tx, values) if is_splittable else None
    return [(shape, values)] if project_ids is None else _build_project_partitions(shape, values, project_ids)


def _list_joined_project_ids(tx: Transaction, values: dict[str, Any]) -> list[str] | None:
    """Return None if they are too many to query separately."""
    project_ids = [
        project_id
        for (project_id,) in tx.fetch_all(_LIST_JOINED_PROJECT_IDS, **values)
        if values.get("project_id", project_id) == project_id
    ]
    return project_ids if len(project_ids) <= _MAX_SEPARATELY_QUERIED_PROJECTS else None


def _build_project_partitions(shape: QueryShape, values: dict[str, Any], project_ids: list[str]) -> list[Partition]:
    return [(shape._replace(visibility="own"), values | {"own_project": project_id}) for project_id in project_ids]


def _has_many_candidates(tx: Transaction, partitions: Iterable[Partition]) -> bool:
    """For few candidates, a scan is faster than filtering every match of the search index."""
    counts = (count_approvals(tx, shape._replace(word_count=0), values) for shape, values in partitions)
    return any(total > MAX_COUNT for total in accumulate(counts))


def count_approvals(tx: Transaction, shape: QueryShape, values: dict[str, Any]) -> int:
    """Count up to MAX_COUNT + 1 matching approvals."""
    return int(tx.fetch_scalar(build_scan_statements(shape).count_rows, **values | {"limit": MAX_COUNT + 1}))
