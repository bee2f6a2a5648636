"""A brute-force model of who may vote and when a quorum is met. It imports nothing from the product."""

from itertools import product
from typing import NamedTuple


class Requirement(NamedTuple):
    quorum: int
    reviewers: tuple | None  # None: any user.


class Vote(NamedTuple):
    voter: str
    # For each user whom the vote could represent when it was cast: that user's id and team references.
    references_by_user: dict


class Organization:
    def __init__(self, user_ids, teams):
        self.user_ids = set(user_ids)
        self.members_by_team = {team: set() for team in teams}
        self.delegate_by_user = {}
        self.suspended_ids, self.reader_ids = set(), set()

    @property
    def decider_ids(self):
        return self.user_ids - self.suspended_ids - self.reader_ids

    def get_references(self, user_id):
        return {user_id} | {team for team, members in self.members_by_team.items() if user_id in members}


class RequestModel:
    def __init__(self, organization, requirements_by_amount, amount, requester_id):
        self.organization, self.requester_id = organization, requester_id
        self.requirements_by_amount = requirements_by_amount
        self.original_amount = self.amount = amount
        self.votes, self.rerouted_amounts, self.rerouted_to = [], set(), None

    def get_requirement(self, amount):
        quorum, reviewers = self.requirements_by_amount[amount]
        return Requirement(quorum, self.rerouted_to if amount in self.rerouted_amounts else reviewers)

    @property
    def requirements(self):
        return [self.get_requirement(amount) for amount in (self.original_amount, self.amount)]

    def reroute(self, reviewers):
        self.rerouted_to = reviewers
        self.rerouted_amounts |= {self.original_amount, self.amount}

    def withdraw_votes(self, user_id):
        self.votes = [
            Vote(vote.voter, {key: value for key, value in vote.references_by_user.items() if key != user_id})
            for vote in self.votes
            if vote.voter != user_id
        ]

    def list_representable_ids(self, voter_id):
        organization = self.organization
        if voter_id == self.requester_id or voter_id not in organization.decider_ids:
            return set()
        references = {reference for requirement in self.requirements for reference in requirement.reviewers or ()}
        named_ids = {
            user_id for user_id in organization.decider_ids if organization.get_references(user_id) & references
        }
        named_ids.discard(self.requester_id)
        is_open = self.requirements[0].reviewers is None or any(
            reviewers is None and quorum > len(named_ids) for quorum, reviewers in self.requirements
        )
        absent_ids = {user_id for user_id in named_ids if organization.delegate_by_user.get(user_id) == voter_id}
        return absent_ids | ({voter_id} if is_open or voter_id in named_ids else set())

    def build_vote(self, voter_id):
        get_references = self.organization.get_references
        return Vote(voter_id, {user_id: get_references(user_id) for user_id in self.list_representable_ids(voter_id)})

    def is_quorum_met(self, votes):
        """Return whether some choice of one represented user for each distinct voter meets every requirement."""
        options_by_voter = {}
        for vote in votes:
            for option in vote.references_by_user.items():
                options_by_voter.setdefault(vote.voter, []).append(option)
        return any(
            all(
                len({user_id for user_id, references in choice if reviewers is None or references & set(reviewers)})
                >= quorum
                for quorum, reviewers in self.requirements
            )
            for choice in product(*options_by_voter.values())
        )

    def can_reviewers_meet_quorum(self):
        """Return whether new votes alone would suffice, without any delegation."""
        votes = map(self.build_vote, self.organization.decider_ids)
        return self.is_quorum_met(
            Vote(voter, {voter: references[voter]}) for voter, references in votes if voter in references
        )
