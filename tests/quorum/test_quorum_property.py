"""Runs random operations against a server, and compares every vote and approval with an independent model."""

import os
import random
from collections import Counter

from harness.instance import assert_json_response
from harness.teams import Team
from sayso.protocol.canonical import hash_json
from tests.quorum.calls import delegate, set_suspended
from tests.quorum.oracle import Organization, RequestModel, Requirement

STEP_COUNT = int(os.environ.get("QUORUM_STEP_COUNT", "400"))
SEED = int(os.environ.get("QUORUM_SEED", "1"))
OPEN_REQUEST_COUNT = 3
EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}


class Simulation:
    def __init__(self, instance):
        self.rng, self.owner, self.project = random.Random(SEED), instance.owner, instance.create_project()
        self.users = [self.project.add_member("user") for _ in range(5)]
        self.teams_by_reference = {team.id: team for team in (Team(instance), Team(instance))}
        self.teams = list(self.teams_by_reference)
        self.organization = Organization([user.id for user in self.users], self.teams)
        for team, members in zip(self.teams, (self.users[:3], self.users[2:4]), strict=True):
            for user in members:
                self.toggle_membership(team, user)
        self.requirements_by_amount = {
            1: Requirement(1, (self.users[0].id,)),
            2: Requirement(2, (self.users[0].id, self.users[1].id)),
            3: Requirement(2, (self.teams[0], self.users[0].id)),
            4: Requirement(2, (self.teams[1],)),
            5: Requirement(3, tuple(self.teams)),
            6: Requirement(3, None),
        }
        self.project.set_rules(
            *(
                (f"args.amount == {amount}", requirement._asdict())
                for amount, requirement in self.requirements_by_amount.items()
            )
        )
        self.requests, self.coverage = {}, Counter()

    def run_step(self):
        while len(self.requests) < OPEN_REQUEST_COUNT:
            self.create_request()
        weights = {
            self.accept: 50,
            self.edit: 8,
            self.toggle_membership: 8,
            self.change_delegation: 12,
            self.reroute: 4,
            self.toggle_suspension: 3,
            self.toggle_role: 3,
            self.finish_request: 3,
        }
        self.rng.choices(list(weights), list(weights.values()))[0]()

    def choose_active_user(self):
        return self.rng.choice([user for user in self.users if user.id not in self.organization.suspended_ids])

    def create_request(self):
        amount, requester = self.rng.randint(1, 6), self.rng.choice([None] * 5 + self.users)
        action = {"name": "pay", "args": {"amount": amount}}
        approval_id = self.project.create_approval(action=action, requestedBy=requester and requester.email, **EDITABLE)
        requester_id = requester and requester.id
        self.requests[approval_id] = RequestModel(self.organization, self.requirements_by_amount, amount, requester_id)
        for user in self.users:  # A vote for the requester is too rare among the random ones.
            if user.id == self.organization.delegate_by_user.get(requester_id):
                self.vote(approval_id, user)

    def accept(self):
        self.vote(self.rng.choice(list(self.requests)), self.choose_active_user())

    def edit(self):
        approval_id = self.rng.choice(list(self.requests))
        amounts = [amount for amount in self.requirements_by_amount if amount != self.requests[approval_id].amount]
        self.vote(approval_id, self.choose_active_user(), self.rng.choice(amounts))

    def vote(self, approval_id, user, edited_amount=None):
        request = self.requests[approval_id]
        vote = request.build_vote(user.id)
        if edited_amount:
            response = user.decide(approval_id, "edit", editedArgs={"amount": edited_amount}, wait=False)
        else:
            response = user.decide(approval_id, final_sha256=hash_json({"amount": request.amount}), wait=False)
        assert (response.status_code == 403) == (not vote.references_by_user), response.text
        if not response.is_success:
            self.coverage[code := response.json()["code"]] += 1
            assert response.status_code == 403 or code == "already_voted", response.text
            return
        if edited_amount:
            request.amount, request.votes = edited_amount, []
        request.votes.append(vote)
        approval = self.owner.get_approval(approval_id)
        records = approval["votes"] or approval["decisions"]
        [record] = [record for record in records if record["decidedBy"]["id"] == user.id]
        represented_id = record.get("onBehalfOf", record["decidedBy"])["id"]
        assert represented_id in vote.references_by_user
        # From here on, the vote can count only for the user that the record names.
        request.votes[-1] = vote._replace(references_by_user={represented_id: vote.references_by_user[represented_id]})
        self.coverage["delegated vote"] += represented_id != user.id
        if approval["status"] != "pending":
            self.check_approval(self.requests.pop(approval_id), approval)

    def check_approval(self, request, approval):
        [decision] = approval["decisions"]
        voter_ids = decision["decidedBy"]["id"].split(",")
        assert request.requester_id not in voter_ids
        assert set(voter_ids) <= self.organization.decider_ids
        assert request.is_quorum_met([vote for vote in request.votes if vote.voter in voter_ids])
        assert decision.get("editedArgs", approval["envelope"]["action"]["args"]) == {"amount": request.amount}
        self.coverage["approved"] += 1
        self.coverage["approved after an edit"] += request.amount != request.original_amount
        self.coverage["approved after a reroute"] += request.rerouted_to is not None

    def finish_request(self):
        """Check for deadlocks: if enough reviewers exist, their votes approve the request, whatever came before."""
        approval_id, request = next(iter(self.requests.items()))
        if not request.can_reviewers_meet_quorum():
            assert_json_response(self.owner.post(f"/approvals/{approval_id}/cancel", {}))
            del self.requests[approval_id]
            return
        for user in self.users * 2:
            if approval_id in self.requests and request.list_representable_ids(user.id):
                self.vote(approval_id, user)
        assert approval_id not in self.requests

    def toggle_membership(self, team=None, user=None):
        team, user = team or self.rng.choice(self.teams), user or self.choose_active_user()
        member_ids = self.organization.members_by_team[team]
        member_ids ^= {user.id}
        if user.id in member_ids:
            self.teams_by_reference[team].add_member(user)
        else:
            self.teams_by_reference[team].remove_member(user)

    def change_delegation(self):
        user, to_user = self.choose_active_user(), self.choose_active_user()
        if user is to_user:
            assert_json_response(user.call("DELETE", "/me/delegation"))
            self.organization.delegate_by_user.pop(user.id, None)
        else:
            delegate(user, to_user)
            self.organization.delegate_by_user[user.id] = to_user.id

    def reroute(self):
        approval_id = self.rng.choice(list(self.requests))
        reviewers = self.rng.sample([*self.teams, *(user.id for user in self.users)], 3)
        response = self.owner.post(f"/approvals/{approval_id}/reroute", {"reviewers": reviewers, "reason": "Away"})
        assert response.status_code in (200, 400), response.text
        if response.is_success:
            self.requests[approval_id].reroute(reviewers)

    def choose_user_to_toggle(self, disabled_ids):
        """At most one user is in `disabled_ids`, so that most quorums stay reachable."""
        user = next((user for user in self.users if user.id in disabled_ids), None) or self.choose_active_user()
        disabled_ids ^= {user.id}
        if user.id in disabled_ids:
            for request in self.requests.values():
                request.withdraw_votes(user.id)
        return user

    def toggle_suspension(self):
        organization = self.organization
        user = self.choose_user_to_toggle(organization.suspended_ids)
        set_suspended(self.owner, user, is_suspended=user.id in organization.suspended_ids)
        organization.delegate_by_user = dict(
            pair for pair in organization.delegate_by_user.items() if user.id not in pair
        )

    def toggle_role(self):
        user = self.choose_user_to_toggle(self.organization.reader_ids)
        role = "reader" if user.id in self.organization.reader_ids else "user"
        assert_json_response(self.owner.call("PUT", f"/projects/{self.project.id}/members/{user.id}", {"role": role}))


def test_no_operation_sequence_approves_without_quorum_or_counts_the_requester(instance):
    simulation = Simulation(instance)
    for _ in range(STEP_COUNT):
        simulation.run_step()
    assert set(+simulation.coverage) >= {
        "approved after an edit",
        "approved after a reroute",
        "delegated vote",
        "already_voted",
        "not_a_reviewer",
        "own_request",
    }, simulation.coverage
