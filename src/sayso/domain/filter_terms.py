"""The terms under which the inbox's agent, system, action, reviewer and outcome filters find an approval.

A term is a hash of a filter's name and its normalized value. Matching follows `evidence/decision_filters.py`.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache

from sayso.domain.listing import InboxQuery
from sayso.evidence.decision_filters import list_reviewer_values, normalize_filter_value
from sayso.protocol.decisions import Decision
from sayso.protocol.times import HOUR

# An approval that waited longer than the first limit has the term of the lowest limit that it did not exceed.
WAIT_LIMITS_MS = tuple(HOUR * 16**exponent for exponent in range(6))


@lru_cache(maxsize=256)  # A few agents, actions and reviewers account for most approvals.
def _compute_terms(**values: str | None) -> tuple[int, ...]:
    return tuple(
        int.from_bytes(hashlib.sha256(f"{name} {normalized_value}".encode()).digest()[:8]) >> 1
        for name, value in values.items()
        if (normalized_value := normalize_filter_value(value or ""))
    )


def list_request_terms(*, action: str | None = None, agent_id: str | None, system_id: str | None) -> tuple[int, ...]:
    return _compute_terms(action=action, agent=agent_id, system=system_id)


def list_column_terms(*, project_id: str | None = None, risk: str | None = None) -> tuple[int, ...]:
    """These are stored only in pairs with other terms, because `approvals` has a column for each."""
    return _compute_terms(project=project_id, risk=risk)


def list_wait_terms(wait_ms: int) -> tuple[int, ...]:
    """`wait_ms` is the time from the request to the decision. These terms bound the search for a period's decisions."""
    limit_index = bisect_left(WAIT_LIMITS_MS, wait_ms)
    return _compute_terms(wait=str(limit_index)) if limit_index else ()


def list_revocation_terms() -> tuple[int, ...]:
    return _compute_terms(outcome="revoked")


def list_decision_terms(decision: Decision, votes: Iterable[Decision]) -> set[int]:
    """An accept has only the term `approved`, which saves one index entry for the most common outcome."""
    voter_ids = decision.by.id.split(",")
    latest_votes = {vote.by.id: vote for vote in votes if decision.approves and vote.by.id in voter_ids}
    user_ids = [
        *voter_ids,
        *(vote.on_behalf_of.id for vote in (decision, *latest_votes.values()) if vote.on_behalf_of),
        *([decision.grant.user_id] if decision.grant else []),
    ]
    outcomes = ({decision.verdict, "approved"} - {"accept"}) if decision.approves else {decision.verdict}
    reviewers = list_reviewer_values(user_ids, decision.decider_display)
    return {
        *(term for outcome in outcomes for term in _compute_terms(outcome=outcome)),
        *(term for reviewer in reviewers for term in _compute_terms(reviewer=reviewer)),
    }


def list_query_terms(query: InboxQuery) -> list[int]:
    """Results have no term, because an index of `approvals` covers them."""
    outcome = None if query.outcome in ("succeeded", "failed") else query.outcome
    return [
        *list_request_terms(action=query.action, agent_id=query.agent_id, system_id=query.system_id),
        *_compute_terms(reviewer=query.reviewer, outcome="approved" if outcome == "accept" else outcome),
    ]
