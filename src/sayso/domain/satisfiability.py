"""Determines whether the current reviewers can decide an approval, or meet a rule's quorum."""

from sayso.domain import access, quorum
from sayso.domain.approval import Approval
from sayso.domain.quorum import Eligibility, Roster
from sayso.domain.routing import QuorumRequirement, Routing
from sayso.domain.rules import Rule
from sayso.protocol.envelope import APPROVING


def is_satisfiable(approval: Approval, roster: Roster, routing: Routing | None = None) -> bool:
    """A request that cannot be approved at all, such as a question, needs only one reviewer, and no quorum."""
    if any(map(approval.envelope.allows, APPROVING)):
        return quorum.is_quorum_reachable(approval, roster, routing)
    return any(map(Eligibility(approval, roster, routing).is_reviewer, roster.deciders))


def get_approval_problem(approval: Approval, roster: Roster, routing: Routing | None = None) -> str | None:
    """Return why the reviewers of `routing` cannot decide `approval`, as a clause, or None if they can."""
    routing = routing or approval.progress.routing
    if is_satisfiable(approval, roster, routing):
        return None
    requester_ids = {user.id for user in roster.deciders.values() if access.is_own_request(user, approval.envelope)}
    requirement = max(
        routing.requirements, key=lambda item: item.quorum - len(_list_reviewer_ids(item, roster) - requester_ids)
    )
    reviewer_ids = _list_reviewer_ids(requirement, roster)
    cause = _describe_shortfall(requirement.quorum, len(reviewer_ids - requester_ids))
    return f"{cause} (the requester does not count)" if reviewer_ids & requester_ids else cause


def get_rule_problem(rule: Rule, roster: Roster) -> str | None:
    """Return why nobody can approve the requests that `rule` sends to reviewers, as a clause, or None."""
    then = rule.then
    if then.decide == "reject" and not then.sample_percent:
        return None
    reviewer_count = len(_list_reviewer_ids(then.requirement, roster))
    is_reachable = reviewer_count >= then.requirement.quorum
    return None if is_reachable else _describe_shortfall(then.requirement.quorum, reviewer_count)


def _list_reviewer_ids(requirement: QuorumRequirement, roster: Roster) -> set[str]:
    return {
        user_id
        for user_id in roster.deciders
        if requirement.is_eligible_reviewer(user_id, roster.teams.get(user_id, ()))
    }


def _describe_shortfall(required_count: int, reviewer_count: int) -> str:
    reviewers = f"only {reviewer_count}" if reviewer_count else "none"
    return f"the quorum is {required_count}, and {reviewers} of its reviewers can decide"
