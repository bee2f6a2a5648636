"""Outcome counts and decision durations. They are additive, so a period is the sum of its days."""

import math
from collections import Counter
from typing import NamedTuple

import msgspec

from sayso.domain.approval import ApprovalProgress
from sayso.protocol.decisions import Decider, Decision

# Durations go into logarithmic buckets, each 9% larger than the previous one.
_BUCKETS_PER_DOUBLING = 8
_MIN_DECISIONS_FOR_RULE = 20


class OutcomeStatistics(msgspec.Struct, array_like=True):
    """Stored as a JSON array, so the field order must not change."""

    outcome_counts: dict[str, int] = {}  # By verdict, "expired" or "revoked". For executions, by status.
    duration_histogram: dict[int, int] = {}  # The count of users' decisions in each duration bucket.

    def record_outcome(self, outcome: str, duration_ms: int | None) -> None:
        self.outcome_counts[outcome] = self.outcome_counts.get(outcome, 0) + 1
        if duration_ms is not None:
            bucket = round(math.log2(max(duration_ms, 1)) * _BUCKETS_PER_DOUBLING)
            self.duration_histogram[bucket] = self.duration_histogram.get(bucket, 0) + 1

    def add(self, other: "OutcomeStatistics") -> None:
        for outcome, count in other.outcome_counts.items():
            self.outcome_counts[outcome] = self.outcome_counts.get(outcome, 0) + count
        for bucket, count in other.duration_histogram.items():
            self.duration_histogram[bucket] = self.duration_histogram.get(bucket, 0) + count

    def subtract(self, other: "OutcomeStatistics") -> None:
        """Counts that reach zero are removed."""
        self.outcome_counts = dict(Counter(self.outcome_counts) - Counter(other.outcome_counts))
        self.duration_histogram = dict(Counter(self.duration_histogram) - Counter(other.duration_histogram))

    @property
    def total(self) -> int:
        return sum(self.outcome_counts.values())

    def compute_percentages(self) -> dict[str, int]:
        """Return each outcome's share, rounded by the largest remainder method so that the sum is 100."""
        shares = {outcome: divmod(100 * count, self.total) for outcome, count in self.outcome_counts.items()}
        percentages = {outcome: quotient for outcome, (quotient, _) in shares.items()}
        by_remainder = sorted(shares, key=lambda outcome: (-shares[outcome][1], outcome))
        for outcome in by_remainder[: 100 - sum(percentages.values())]:
            percentages[outcome] += 1
        return percentages

    def get_duration_quantile(self, quantile: float) -> float | None:
        """Return the duration in milliseconds, accurate to 5%, or None if no duration is recorded."""
        remaining_count = quantile * sum(self.duration_histogram.values())
        for bucket, count in sorted(self.duration_histogram.items()):
            if (remaining_count := remaining_count - count) <= 0:
                return float(2 ** (bucket / _BUCKETS_PER_DOUBLING))
        return None

    @property
    def is_rule_candidate(self) -> bool:
        """Whether users have decided the action often enough to suggest a rule, and every decision was `accept`."""
        return sum(self.duration_histogram.values()) >= _MIN_DECISIONS_FOR_RULE and self.outcome_counts.keys() <= {
            "accept",
            "expired",
        }


class ReviewerOutcome(NamedTuple):
    reviewer: str  # A user's id, which survives a change of name, or the display name of a rule or a grant.
    outcome: str
    at: int | None  # None for a rule or a grant, which takes no time.


def list_reviewer_outcomes(decision: Decision | None, progress: ApprovalProgress) -> list[ReviewerOutcome]:
    """Return one outcome for each reviewer of a closed request: their own action, whatever the others did."""
    outcomes: dict[str, ReviewerOutcome] = {}

    def record_action(decider: Decider, outcome: str, at: int) -> None:
        is_service = decider.kind == "service"
        reviewer = decider.display if is_service else decider.id
        # A user who edits, and then accepts another user's edit, has still changed the args.
        if outcome != "accept" or reviewer not in outcomes:
            outcomes[reviewer] = ReviewerOutcome(reviewer, outcome, None if is_service else at)

    for vote in progress.votes:
        record_action(vote.by, vote.verdict, vote.at)
    if decision is None:
        if (cancellation := progress.cancellation) and cancellation.by.kind == "human":
            record_action(cancellation.by, "cancel", cancellation.at)
    elif not (decision.approves and progress.votes):  # Otherwise `decision` only summarizes the votes.
        record_action(decision.by, decision.verdict, decision.at)
    return list(outcomes.values())
