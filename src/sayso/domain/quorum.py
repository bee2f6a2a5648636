"""Who may vote on an approval, whom a vote represents, and which votes count.

A user has one vote, which represents one user: the voter, or an absent user who has delegated to them. A requirement
counts distinct represented users, so a quorum of N also needs N distinct voters.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from sayso.domain import access
from sayso.domain.access import User
from sayso.domain.approval import Approval
from sayso.domain.routing import Routing, TeamsByUser
from sayso.protocol.decisions import Decision
from sayso.protocol.errors import ConflictError


class Roster(msgspec.Struct, frozen=True):
    """The current users, teams and delegations that concern an approval. A user who is omitted has no authority."""

    deciders: Mapping[str, User]  # The users who may decide in the project, by id.
    teams: TeamsByUser = {}
    delegator_ids: Mapping[str, Sequence[str]] = {}  # The absent users, by their delegate's id.
    # Set in a sample, which omits deciders on whom neither the viewer's vote nor the quorum's reachability depends.
    omits_deciders: bool = False
    omits_team_members: bool = False

    def resolve_references(self, references: Collection[str]) -> set[str]:
        """Return the ids of the deciders whom `references` name, directly or through a team."""
        reference_set = set(references)
        return {
            user_id
            for user_id in (*references, *self.teams)
            if user_id in self.deciders and not reference_set.isdisjoint((user_id, *self.teams.get(user_id, ())))
        }

    def list_delegate_ids(self, user_ids: set[str]) -> set[str]:
        return {
            delegate_id
            for delegate_id, delegator_ids in self.delegator_ids.items()
            if delegate_id in self.deciders and not user_ids.isdisjoint(delegator_ids)
        }

    def get_teams(self, user_id: str, routing: Routing) -> tuple[str, ...]:
        """Return the references of the user's teams that `routing` names."""
        return tuple(sorted(routing.team_references.intersection(self.teams.get(user_id, ()))))


class Eligibility:
    """Evaluates one routing of an approval against a roster."""

    def __init__(self, approval: Approval, roster: Roster, routing: Routing | None = None) -> None:
        self._approval, self._roster = approval, roster
        self._routing = routing = routing or approval.progress.routing
        self._named_ids = roster.resolve_references(routing.named_reviewer_ids)
        named_count = sum(not self._is_requester(user_id) for user_id in self._named_ids)
        self.is_open_to_all = routing.is_open_to_all(named_count)

    def _is_requester(self, user_id: str) -> bool:
        return access.is_own_request(self._roster.deciders[user_id], self._approval.envelope)

    @property
    def omits_reviewers(self) -> bool:
        """Whether users whom the roster omits may vote too."""
        return self._roster.omits_team_members or (self.is_open_to_all and self._roster.omits_deciders)

    def is_reviewer(self, user_id: str) -> bool:
        """Return whether the user may decide without a delegation."""
        return user_id in self._named_ids or (self.is_open_to_all and user_id in self._roster.deciders)

    def list_delegators(self, user_id: str) -> list[User]:
        """Return the named reviewers for whom the user may vote. Delegation is not transitive."""
        return [
            self._roster.deciders[delegator_id]
            for delegator_id in self._roster.delegator_ids.get(user_id, ())
            if user_id in self._roster.deciders
            and delegator_id in self._named_ids
            and not self._is_requester(delegator_id)
        ]

    def list_representable_users(self, user_id: str) -> list[User]:
        """Return the users whom a vote of `user_id` may represent, starting with the voter."""
        delegators = self.list_delegators(user_id)
        return [self._roster.deciders[user_id], *delegators] if self.is_reviewer(user_id) else delegators

    def can_vote(self, user_id: str) -> bool:
        return bool(self.list_representable_users(user_id))

    def preview_accept(self, user_id: str) -> Decision | None:
        """Return the vote that an accept by `user_id` would record, or None if it would be refused."""
        if not (users := self.list_representable_users(user_id)) or self._is_requester(user_id):
            return None
        accept = Decision("accept", self._roster.deciders[user_id].decider, "", 0)
        vote = attribute_vote(self._approval, accept, users, self._routing, self._roster)
        return None if get_duplicate_error(self._approval, vote, self._routing, self._roster) else vote


def list_counted_votes(votes: Iterable[Decision], routing: Routing, roster: Roster) -> list[Decision]:
    """Return the votes that meet a requirement, and whose voter and represented user may still decide."""
    requirements = routing.requirements
    return [
        vote
        for vote in votes
        if vote.by.id in roster.deciders
        and vote.represented_user_id in roster.deciders
        and any(requirement.is_eligible_reviewer(vote.represented_user_id, vote.teams) for requirement in requirements)
    ]


def _group_teams(votes: Iterable[Decision]) -> dict[str, set[str]]:
    """Return the teams that the votes stored, by represented user."""
    teams: dict[str, set[str]] = {}
    for vote in votes:
        teams.setdefault(vote.represented_user_id, set()).update(vote.teams)
    return teams


def count_missing_votes(votes: Iterable[Decision], routing: Routing) -> int:
    """Return a lower bound that is 0 only if `votes`, which have distinct voters, meet every requirement."""
    teams = _group_teams(votes)
    return routing.count_missing_votes(teams, teams)


def _sum_missing_votes(votes: Iterable[Decision], routing: Routing) -> int:
    """Unlike `count_missing_votes`, the sum decreases with every vote that counts towards an unmet requirement."""
    teams = _group_teams(votes)
    return sum(requirement.count_missing_votes(teams, teams) for requirement in routing.requirements)


def _list_other_votes(approval: Approval, vote: Decision, routing: Routing, roster: Roster) -> list[Decision]:
    """Return the votes that still count after `vote`. It replaces its voter's vote, and an edit replaces all."""
    if vote.verdict == "edit":
        return []
    return list_counted_votes(
        (other for other in approval.voters.values() if other.by.id != vote.by.id), routing, roster
    )


def attribute_vote(
    approval: Approval, vote: Decision, representable_users: Sequence[User], routing: Routing, roster: Roster
) -> Decision:
    """Return `vote` as a vote for the first of `representable_users` who leaves the fewest votes missing."""
    candidates = [
        replace(
            vote,
            on_behalf_of=None if user.id == vote.by.id else user.decider,
            teams=roster.get_teams(user.id, routing),
        )
        for user in representable_users
    ]
    if len(candidates) == 1 or not vote.approves:
        return candidates[0]
    other_votes = _list_other_votes(approval, vote, routing, roster)
    return min(candidates, key=lambda candidate: _sum_missing_votes([*other_votes, candidate], routing))


def get_duplicate_error(approval: Approval, vote: Decision, routing: Routing, roster: Roster) -> ConflictError | None:
    """Return an error if the accept `vote` repeats a vote of its voter or represented user to no effect.

    A repeat can have an effect after a change of teams, roles, delegations or reviewers. Refusing it would deadlock.
    """
    has_voted = vote.by.id in approval.voters
    if not has_voted and vote.on_behalf_of is None:
        return None
    other_votes = _list_other_votes(approval, vote, routing, roster)
    counted_votes = list_counted_votes(approval.voters.values(), routing, roster)
    missing_count = _sum_missing_votes([*other_votes, vote], routing)
    if missing_count == 0 or missing_count < _sum_missing_votes(counted_votes, routing):
        return None
    if has_voted:
        return ConflictError("You have already agreed to this. It waits for someone else.", code="already_voted")
    if vote.on_behalf_of and any(other.represented_user_id == vote.represented_user_id for other in other_votes):
        message = f"The vote of {vote.on_behalf_of.display} is already counted. This waits for someone else."
        return ConflictError(message, code="already_voted")
    return None


def list_users_to_ask(approval: Approval, roster: Roster) -> tuple[list[User], bool]:
    """Return the users to notify, and whether they are only the addressees and their delegates.

    If too few addressees can still vote, the users are all those who can.
    """
    eligibility, routing = Eligibility(approval, roster), approval.progress.routing
    voters = [user for user in roster.deciders.values() if eligibility.preview_accept(user.id)]
    addressee_ids = roster.resolve_references(approval.recipient_ids).intersection(user.id for user in voters)
    missing_count = count_missing_votes(list_counted_votes(approval.voters.values(), routing, roster), routing)
    if len(addressee_ids) < max(1, missing_count):
        return voters, False
    addressee_ids |= roster.list_delegate_ids(addressee_ids)
    return [user for user in voters if user.id in addressee_ids], True


def is_quorum_reachable(approval: Approval, roster: Roster, routing: Routing | None = None) -> bool:
    """Return whether the counted votes and those of all of `roster.deciders` would meet every requirement.

    Delegations cannot change the result: an absent user keeps the right to vote, and a delegate only uses that right.
    """
    routing = routing or approval.progress.routing
    eligibility = Eligibility(approval, roster, routing)
    reviewer_ids = [
        user.id
        for user in roster.deciders.values()
        if eligibility.is_reviewer(user.id) and not access.is_own_request(user, approval.envelope)
    ]
    counted_votes = list_counted_votes(approval.voters.values(), routing, roster)
    for requirement in routing.requirements:
        user_ids = {
            user_id
            for user_id in reviewer_ids
            if requirement.is_eligible_reviewer(user_id, roster.teams.get(user_id, ()))
        }
        # A voter who is in `user_ids` has no second vote.
        user_ids |= {
            vote.represented_user_id
            for vote in counted_votes
            if vote.by.id not in user_ids and requirement.is_eligible_reviewer(vote.represented_user_id, vote.teams)
        }
        if len(user_ids) < requirement.quorum:
            return False
    return True
