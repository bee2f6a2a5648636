"""The index of the inbox's filter terms. It is filled from the log in batches, so no request writes to it."""

from collections.abc import Iterable, Iterator
from itertools import batched, chain, cycle

import msgspec
from sqlalchemy import bindparam, delete

from sayso.domain.approval import Approval, State
from sayso.domain.filter_terms import (
    list_column_terms,
    list_decision_terms,
    list_request_terms,
    list_revocation_terms,
    list_wait_terms,
)
from sayso.protocol.envelope import classify_risk
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.queries import term_pairs
from sayso.store.queries.logged_events import ClosingEvent, ExecutedEvent, LoggedEvent
from sayso.store.tables import approval_terms

_ROWS_PER_INSERT = 50
_parameter_rows = [
    {column.name: bindparam(f"{column.name}_{index}", type_=column.type) for column in approval_terms.c}
    for index in range(_ROWS_PER_INSERT)
]
_PARAMETER_NAMES = [parameter.key for row in _parameter_rows for parameter in row.values()]
_INSERT = Statement(lambda insert: insert(approval_terms).values(_parameter_rows).on_conflict_do_nothing())
_DELETE = Statement(
    delete(approval_terms).where(*(column == bindparam(column.name) for column in approval_terms.primary_key))
)


def insert_terms(tx: Transaction, project_id: str, events: Iterable[LoggedEvent]) -> None:
    rows = sorted(_iter_rows(project_id, events))
    for batch in batched(rows, _ROWS_PER_INSERT, strict=False):
        # A short batch repeats its rows to fill the statement, which ignores duplicates.
        tx.execute(_INSERT, **dict(zip(_PARAMETER_NAMES, cycle(chain.from_iterable(batch)))))


def _iter_rows(project_id: str, events: Iterable[LoggedEvent]) -> Iterator[tuple[int, str]]:
    combinations = set()  # Most approvals of a batch have the same pairs.
    for event in events:
        if isinstance(event, ExecutedEvent):
            continue
        terms = list_request_terms(action=event.action, agent_id=event.ids.agent_id, system_id=event.ids.system_id)
        other_terms = list_column_terms(project_id=project_id, risk=event.risk)
        if isinstance(event, ClosingEvent):
            if event.decision is None:
                continue
            other_terms += terms
            terms = tuple(list_decision_terms(event.decision, event.progress.votes))
            if event.event_type == "decided":
                yield from ((term, event.approval_id) for term in list_wait_terms(event.decision.at - event.created_at))
            elif event.event_type == "cancelled" and event.decision.approves:
                terms, other_terms = list_revocation_terms(), other_terms + terms
            else:
                continue
        yield from ((term, event.approval_id) for term in terms)
        combinations.add((term_pairs.build_pair_key(event.approval_id, project_id), terms, other_terms))
    yield from {(pair, key) for key, *term_groups in combinations for pair in term_pairs.list_pairs(*term_groups)}


def remove_erased_terms(tx: Transaction, approval: Approval) -> None:
    """Delete the terms of the agent, the system and the grant of `approval`, which an erasure removes."""
    envelope, votes = approval.envelope, approval.progress.votes
    terms = set(list_request_terms(agent_id=envelope.agent_id, system_id=envelope.system_id))
    kept_terms = set(list_request_terms(action=envelope.action.name, agent_id=None, system_id=None))
    if decision := approval.decision:
        kept_terms |= list_decision_terms(msgspec.structs.replace(decision, grant=None), votes)
        kept_terms.update(list_revocation_terms() if approval.state == State.CANCELLED else ())
        terms |= list_decision_terms(decision, votes) - kept_terms
    risk, pair_key = classify_risk(envelope.risk_tier), term_pairs.build_pair_key(approval.id, approval.project_id)
    for pair in term_pairs.iter_unshared_pairs(tx, approval.id, approval.project_id, risk, terms, kept_terms):
        tx.execute(_DELETE, term=pair, approval_id=pair_key)
    for term in terms:
        tx.execute(_DELETE, term=term, approval_id=approval.id)
