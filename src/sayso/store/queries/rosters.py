"""Loads the users, teams and delegations that determine who may vote on an approval."""

from collections.abc import Collection, Iterable

from sayso.domain.access import User
from sayso.domain.approval import Approval
from sayso.domain.quorum import Roster
from sayso.domain.teams import is_team_reference
from sayso.store.engine.database import Transaction
from sayso.store.queries import delegations, teams, users
from sayso.store.queries.deciders import MAX_LISTED_DECIDERS, sample_project_deciders, sample_team_deciders


def load_roster(tx: Transaction, approval: Approval, deciders: Iterable[User] | None = None) -> Roster:
    """Return the roster of the whole project. Pass `deciders` to reuse the result of `users.list_deciders`."""
    routing = approval.progress.routing
    deciders = users.list_deciders(tx, approval.project_id) if deciders is None else deciders
    teams_by_user: dict[str, list[str]] = {}
    for reference in sorted(routing.team_references):
        for user_id in teams.list_member_ids(tx, [reference]):
            teams_by_user.setdefault(user_id, []).append(reference)
    delegator_ids: dict[str, list[str]] = {}
    if routing.named_reviewer_ids or routing.has_failed or approval.assigned_user_id:
        for delegation in delegations.list_active_delegations(tx):
            delegator_ids.setdefault(delegation.delegate_id, []).append(delegation.user_id)
    return Roster({user.id: user for user in deciders}, teams_by_user, delegator_ids)


def load_page_roster(tx: Transaction, approval: Approval, viewer: User) -> Roster:
    """Return the whole roster of a small project, and otherwise a sample.

    The sample has every user whom the approval names, and enough of each team and of the project to meet any quorum
    without the requester. So it gives the same results for `viewer`'s vote, the counted votes and satisfiability.
    """
    routing, project_id = approval.progress.routing, approval.project_id
    limit = max(MAX_LISTED_DECIDERS, *(requirement.quorum for requirement in routing.requirements))
    deciders = {user.id: user for user in sample_project_deciders(tx, project_id, limit)}
    if len(deciders) <= limit:
        return load_roster(tx, approval, deciders.values())

    teams_by_user: dict[str, Collection[str]] = {}
    omits_team_members = False
    for reference in sorted(routing.team_references):
        members = sample_team_deciders(tx, project_id, reference, limit)
        omits_team_members |= len(members) > limit
        for member in members:
            deciders[member.id] = member
            teams_by_user[member.id] = (*teams_by_user.get(member.id, ()), reference)
    named_ids = {*routing.named_reviewer_ids, *teams_by_user}
    delegator_ids: dict[str, list[str]] = {}
    for delegation in delegations.list_active_delegations(tx) if named_ids else []:
        if delegation.user_id in named_ids or delegation.delegate_id == viewer.id:
            delegator_ids.setdefault(delegation.delegate_id, []).append(delegation.user_id)
    representable_ids = (viewer.id, *delegator_ids.get(viewer.id, ()))
    if omits_team_members:
        teams_by_user |= {user_id: teams.list_user_team_references(tx, user_id) for user_id in representable_ids}
    for reference in {*_list_mentioned_references(approval), *delegator_ids, *representable_ids} - deciders.keys():
        if not is_team_reference(reference) and (user := users.get_decider(tx, reference, project_id)):
            deciders[user.id] = user
    sorted_deciders = {user.id: user for user in sorted(deciders.values(), key=lambda user: user.email)}
    return Roster(
        sorted_deciders, teams_by_user, delegator_ids, omits_deciders=True, omits_team_members=omits_team_members
    )


def _list_mentioned_references(approval: Approval) -> set[str]:
    return {
        *approval.progress.routing.named_reviewer_ids,
        *approval.voters,
        *(vote.represented_user_id for vote in approval.voters.values()),
        *(reference for reroute in approval.progress.reroutes for reference in reroute.reviewers),
        *filter(None, [approval.assigned_user_id]),
    }


def load_voter_roster(tx: Transaction, approval: Approval, voter: User) -> Roster:
    """Return the part of the roster that a vote of `voter` depends on. The caller checks that `voter` may decide.

    It runs no statement for the first vote on an approval without named reviewers.
    """
    routing = approval.progress.routing
    if routing.has_failed or routing.depends_on_named_count:
        return load_roster(tx, approval)
    received = delegations.list_received_delegations(tx, voter.id) if routing.named_reviewer_ids else []
    delegator_ids = [delegation.user_id for delegation in received]
    user_ids = {*delegator_ids, *approval.voters, *(vote.represented_user_id for vote in approval.voters.values())}
    deciders = {voter.id: voter} | {
        user_id: user
        for user_id in sorted(user_ids - {voter.id})
        if (user := users.get_decider(tx, user_id, approval.project_id))
    }
    teams_by_user = {
        user_id: sorted(teams.list_user_team_references(tx, user_id))
        for user_id in (voter.id, *delegator_ids)
        if routing.team_references
    }
    return Roster(deciders, teams_by_user, {voter.id: delegator_ids})
