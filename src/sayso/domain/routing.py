"""The reviewers and quorums that an approval requires, and vote counting."""

import sys
from collections.abc import Collection, Mapping, Sequence

import msgspec
from msgspec import field
from msgspec.structs import replace

from sayso.domain.teams import is_team_reference
from sayso.protocol.decisions import Decision

type TeamsByUser = Mapping[str, Collection[str]]  # Team references, by user id.


class QuorumRequirement(msgspec.Struct, frozen=True, omit_defaults=True):
    quorum: int = field(default=1, name="quorum")
    reviewers: tuple[str, ...] | None = field(default=None, name="reviewers")  # None: any user who may decide.

    def is_eligible_reviewer(self, user_id: str, teams: Collection[str] = ()) -> bool:
        return self.reviewers is None or any(reference in self.reviewers for reference in (user_id, *teams))

    def count_missing_votes(self, user_ids: Collection[str], teams: TeamsByUser) -> int:
        vote_count = sum(self.is_eligible_reviewer(user_id, teams.get(user_id, ())) for user_id in user_ids)
        return max(0, self.quorum - vote_count)


class Routing(msgspec.Struct, frozen=True, omit_defaults=True):
    """The result of applying the rules to an approval. Every entry of `requirements` must be met."""

    version: int = field(default=0, name="version")
    rule: str | None = field(default=None, name="rule")
    requirement: QuorumRequirement = field(default=QuorumRequirement(), name="demand")  # That of `rule`.
    # Only in routings stored by 0.1.0.
    legacy_failure_requirement: QuorumRequirement | None = field(default=None, name="after_failure")
    # The requirements of the later rules that failed to evaluate, and of the first match after them.
    failure_requirements: tuple[QuorumRequirement, ...] = field(default=(), name="failure_demands")
    # The requirements of the other rules that apply to the edited args.
    edit_requirements: tuple[QuorumRequirement, ...] = field(default=(), name="after_edit")
    # Why manual review is required although a rule might have decided.
    review_reason: str | None = field(default=None, name="remark")
    channels: tuple[str, ...] | None = field(default=None, name="channels")
    escalate_after_ms: int | None = field(default=None, name="escalate_after")
    escalate_to: tuple[str, ...] = field(default=(), name="escalate_to")
    is_escalated: bool = field(default=False, name="is_escalated")
    has_failed: bool = field(default=False, name="has_failed")  # The rule could not be evaluated.
    # A reject rule that could not decide. The args cannot be approved until an edit passes the rules.
    blocked_by: str | None = field(default=None, name="blocked_by")
    # Each approving vote needs a WebAuthn assertion.
    requires_passkey: bool = field(default=False, name="requires_passkey")
    # After a reroute, `rerouted_to` replaces the reviewers of `rerouted_requirements`.
    rerouted_to: tuple[str, ...] = field(default=(), name="rerouted_to")
    rerouted_requirements: tuple[QuorumRequirement, ...] = field(default=(), name="rerouted_requirements")

    def reroute(self, reviewers: Sequence[str]) -> "Routing":
        """Replace the reviewers of every current requirement, and keep each quorum.

        A requirement that a later edit adds keeps its own reviewers: the admin has not seen those args.
        """
        if not reviewers:
            raise ValueError("reviewers must not be empty")
        return replace(
            self,
            rerouted_to=tuple(dict.fromkeys(reviewers)),
            rerouted_requirements=tuple(dict.fromkeys((*self.rerouted_requirements, *self.rule_requirements))),
            escalate_to=() if self.is_escalated else self.escalate_to,
        )

    def _apply_reroute(self, requirement: QuorumRequirement) -> QuorumRequirement:
        is_rerouted = requirement in self.rerouted_requirements
        return QuorumRequirement(requirement.quorum, self.rerouted_to) if is_rerouted else requirement

    @property
    def rule_requirements(self) -> list[QuorumRequirement]:
        """The requirements as the rules state them, without any escalation or reroute."""
        other_requirements = (self.legacy_failure_requirement, *self.failure_requirements, *self.edit_requirements)
        return [self.requirement, *filter(None, other_requirements)]

    @property
    def requirements(self) -> list[QuorumRequirement]:
        """All requirements. After an escalation, `escalate_to` extends the reviewers of `requirement` only."""
        rule_requirement, *other_requirements = map(self._apply_reroute, self.rule_requirements)
        if self.is_escalated and rule_requirement.reviewers:
            rule_requirement = QuorumRequirement(
                rule_requirement.quorum, (*rule_requirement.reviewers, *self.escalate_to)
            )
        return [rule_requirement, *other_requirements]

    @property
    def named_reviewer_ids(self) -> set[str]:
        """User ids and team references."""
        escalation_ids = self.escalate_to if self.is_escalated else ()
        return {
            *escalation_ids,
            *(user_id for requirement in self.requirements for user_id in requirement.reviewers or ()),
        }

    @property
    def team_references(self) -> set[str]:
        return set(filter(is_team_reference, self.named_reviewer_ids))

    def is_open_to_all(self, named_user_count: int) -> bool:
        """With named reviewers, other users are eligible only if those are too few for another rule's quorum.

        `named_user_count` is the number of distinct named users and members of named teams who can approve now.
        """
        initial_requirements = map(self._apply_reroute, (self.requirement, *self.failure_requirements))
        return all(requirement.reviewers is None for requirement in initial_requirements) or any(
            requirement.quorum > named_user_count for requirement in self.requirements if requirement.reviewers is None
        )

    @property
    def depends_on_named_count(self) -> bool:
        return self.is_open_to_all(0) != self.is_open_to_all(sys.maxsize)

    def count_missing_votes(self, user_ids: Collection[str], teams: TeamsByUser | None = None) -> int:
        """Return a lower bound that is 0 only if the distinct `user_ids` meet every requirement.

        Disjoint lists of users add up. A list with a team does not, because any user may be in that team.
        """
        missing_counts = {
            requirement: requirement.count_missing_votes(user_ids, teams or {}) for requirement in self.requirements
        }
        disjoint_total, counted_reviewers = 0, set[str]()
        for requirement, missing_count in missing_counts.items():
            reviewers = requirement.reviewers or ()
            is_disjoint = counted_reviewers.isdisjoint(reviewers) and not any(map(is_team_reference, reviewers))
            if missing_count and reviewers and is_disjoint:
                disjoint_total += missing_count
                counted_reviewers.update(reviewers)
        return max(disjoint_total, *missing_counts.values())


def get_current_votes(votes: Sequence[Decision]) -> Sequence[Decision]:
    """Return the latest edit and the votes after it. An edit invalidates all previous votes."""
    return votes[max((index for index, vote in enumerate(votes) if vote.verdict == "edit"), default=0) :]
