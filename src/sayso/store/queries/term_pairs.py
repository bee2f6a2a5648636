"""Finds the ranges of ids in which two filter terms occur together.

Two common terms may rarely match the same approval, and a scan of either would then read its whole history. So each
pair has one row in `approval_terms` for every id prefix (about 4.5 minutes) in which an approval has both terms. Its
`approval_id` is that prefix followed by the project's id, so that the lock of a project's log covers the row.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations, product
from typing import NamedTuple

from sqlalchemy import bindparam, or_, select

from sayso.domain.filter_terms import list_column_terms
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries.inbox_filters import build_term_condition, leading_terms
from sayso.store.tables import approval_terms, approvals

_ID_PREFIX_LENGTH = len("apr_") + 7
_AFTER_HEX_DIGITS = "g"
_MAX_PREFIX_COUNT = 64  # Each prefix costs one query.


class IdRange(NamedTuple):
    """The fields are named after the parameters of a scan. `cursor` is exclusive."""

    min_id: str = ""
    cursor: str = "b"  # Every approval id starts with "apr_".


_LIST_TERM_IDS = Statement(
    select(approval_terms.c.approval_id)
    .where(approval_terms.c.term == bindparam("term"))
    .where(approval_terms.c.approval_id >= bindparam("min_id"), approval_terms.c.approval_id < bindparam("cursor"))
    .order_by(approval_terms.c.approval_id.desc())
    .limit(bindparam("limit"))
    .offset(bindparam("offset"))
)
_FIND_OTHER_APPROVAL = Statement(
    select(approvals.c.id)
    .join_from(leading_terms, approvals, leading_terms.c.approval_id == approvals.c.id)
    .where(leading_terms.c.term == bindparam("term"), leading_terms.c.approval_id != bindparam("approval_id"))
    .where(leading_terms.c.approval_id >= bindparam("min_id"), leading_terms.c.approval_id < bindparam("cursor"))
    .where(approvals.c.project_id + "" == bindparam("project_id"))
    .where(
        or_(
            build_term_condition("other_term"),
            approvals.c.project_id == bindparam("other_project_id"),
            approvals.c.risk == bindparam("other_risk"),
        )
    )
    .limit(1)
)


def list_pairs(terms: Iterable[int], other_terms: Iterable[int]) -> list[int]:
    """Return the pairs within `terms`, and those of one of `terms` and one of `other_terms`. Terms are hashes."""
    terms = list(terms)
    return [first ^ second for first, second in (*combinations(terms, 2), *product(terms, other_terms))]


def build_pair_key(approval_id: str, project_id: str) -> str:
    return approval_id[:_ID_PREFIX_LENGTH] + project_id


def split_range(
    tx: Transaction, id_range: IdRange, leading_term: int, first_length: int, pair_groups: Iterable[list[int]]
) -> Iterator[IdRange]:
    """Yield disjoint ranges, newest first, that contain every approval with all the pairs of any of `pair_groups`.

    The first range has the newest `first_length` approvals with `leading_term`, which usually fill a page.
    """
    boundary = tx.fetch_scalar(_LIST_TERM_IDS, term=leading_term, limit=1, offset=first_length, **id_range._asdict())
    if boundary is None:
        yield id_range
        return
    yield IdRange(boundary, id_range.cursor)
    key_range = IdRange(id_range.min_id[:_ID_PREFIX_LENGTH], boundary[:_ID_PREFIX_LENGTH] + "q")  # "q" follows "prj_".
    prefixes: set[str] = set()
    unlisted_before = ""
    for pairs in pair_groups:
        keys = min((_list_keys(tx, pair, key_range) for pair in pairs), key=lambda keys: (len(keys), keys[-1:]))
        prefixes.update(key[:_ID_PREFIX_LENGTH] for key in keys)
        if len(keys) == _MAX_PREFIX_COUNT:
            unlisted_before = max(unlisted_before, keys[-1][:_ID_PREFIX_LENGTH])
    for prefix in sorted((prefix for prefix in prefixes if prefix >= unlisted_before), reverse=True):
        yield IdRange(max(prefix, id_range.min_id), min(prefix + _AFTER_HEX_DIGITS, boundary))
    if unlisted_before:
        yield IdRange(id_range.min_id, unlisted_before)


def _list_keys(tx: Transaction, pair: int, key_range: IdRange) -> list[str]:
    rows = tx.fetch_all(_LIST_TERM_IDS, term=pair, limit=_MAX_PREFIX_COUNT, offset=0, **key_range._asdict())
    return [key for (key,) in rows]


def iter_unshared_pairs(
    tx: Transaction, approval_id: str, project_id: str, risk: str | None, terms: set[int], other_terms: set[int]
) -> Iterator[int]:
    """Yield the pairs with `risk` or one of `terms` that no other approval of the same prefix and project has."""
    prefix = approval_id[:_ID_PREFIX_LENGTH]
    values = IdRange(prefix, prefix + _AFTER_HEX_DIGITS)._asdict() | {"other_project_id": None, "other_risk": None}
    values |= {"approval_id": approval_id, "project_id": project_id}
    conditions: dict[int, dict[str, str | None]] = {term: {} for term in terms | other_terms}
    conditions |= {term: {"other_project_id": project_id} for term in list_column_terms(project_id=project_id)}
    conditions |= {term: {"other_risk": risk} for term in list_column_terms(risk=risk)}

    def is_shared(term: int, other_term: int) -> bool:
        row = tx.fetch_one(_FIND_OTHER_APPROVAL, term=term, other_term=other_term, **values | conditions[other_term])
        return row is not None

    # Without this check, each erasure of a unique agent id would scan every approval of its system in the prefix.
    unique_terms = {term for term in terms if not is_shared(term, term)}
    risk_pairs = product(other_terms, list_column_terms(risk=risk))
    for first, second in (*combinations(terms, 2), *product(terms, conditions.keys() - terms), *risk_pairs):
        if first in unique_terms or second in unique_terms or not is_shared(first, second):
            yield first ^ second
