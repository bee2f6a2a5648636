"""The totals and lists of an audit report. Every count is exact, and every list is bounded."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from sayso.evidence.decision_rows import DecisionRow
from sayso.markup.filters import shorten_text
from sayso.protocol.times import from_iso

MAX_LISTED_ITEMS = 200
MAX_GROUPS = 300
MAX_TEXT_LENGTH = 240


class ExceptionType(StrEnum):
    """The values are the report's headings, in their order."""

    GAP = "Gaps in the evidence"
    FAILED_EXECUTION = "Failed executions"
    UNKNOWN_EXECUTION = "Executions with an unknown result"
    FAILED_DELIVERY = "Failed deliveries to the agent"
    REVOCATION = "Revocations"
    REROUTE = "Reroutes"
    ERASURE = "Erased approvals"
    WITHHELD = "Withheld approvals"


class ReportItem(NamedTuple):
    at: int | None
    project_id: str
    approval_id: str = ""
    subject: str = ""  # The action's name, or the type of a configuration event.
    actor: str = ""
    detail: str = ""
    verdict: str = ""


@dataclass
class BoundedList:
    total_count: int = 0
    items: list[ReportItem] = field(default_factory=list)

    def append(self, item: ReportItem) -> None:
        self.total_count += 1
        if len(self.items) < MAX_LISTED_ITEMS:
            subject, actor, detail = map(_truncate_text, (item.subject, item.actor, item.detail))
            self.items.append(item._replace(subject=subject, actor=actor, detail=detail))


class Group(NamedTuple):
    """None stands for all the deciders or actions that have no group of their own."""

    decider: str | None
    action: str | None


@dataclass
class AuditSummary:
    verdict_counts: Counter[str] = field(default_factory=Counter)
    decider_counts: Counter[str] = field(default_factory=Counter)  # By "reviewer", "rule" or "grant".
    undecided_counts: Counter[str] = field(default_factory=Counter)  # By "expired" or "cancelled".
    external_counts: Counter[str] = field(default_factory=Counter)  # Events in an unreadable sink, by project id.
    signed_count: int = 0
    delegated_count: int = 0
    redacted_count: int = 0
    erased_count: int = 0
    groups: defaultdict[Group, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    decisions: BoundedList = field(default_factory=BoundedList)
    configuration_changes: BoundedList = field(default_factory=BoundedList)
    exceptions: dict[ExceptionType, BoundedList] = field(
        default_factory=lambda: {exception_type: BoundedList() for exception_type in ExceptionType}
    )

    def add_decision(self, row: DecisionRow) -> None:
        """`row` must be redacted."""
        decider_type = row["decided_by_id"].partition(":")[0]
        self.verdict_counts[row["decision"]] += 1
        self.decider_counts[decider_type if decider_type in ("rule", "grant") else "reviewer"] += 1
        self.signed_count += bool(row["signed_by_id"])
        self.delegated_count += bool(row["on_behalf_of_id"])
        self.redacted_count += bool(row["redacted"])
        self.erased_count += bool(row["erased"])
        self.groups[self._select_group(row)][row["decision"]] += 1
        args = f"Reviewer's changes: {row['changes']}. Proposed: {row['args']}" if row["changes"] else row["args"]
        args = "Erased" if row["erased"] else args
        identity = (from_iso(row["decided_at"]), row["project_id"], row["approval_id"], row["action"])
        self.decisions.append(ReportItem(*identity, row["decided_by"], args, row["decision"]))

    def _select_group(self, row: DecisionRow) -> Group:
        """An agent can invent any number of action names, which must not hide who decided."""
        group = Group(_truncate_text(row["decided_by"]), _truncate_text(row["action"]))
        if group in self.groups or len(self.groups) < MAX_GROUPS:
            return group
        group = group._replace(action=None)
        return group if group in self.groups or len(self.groups) < 2 * MAX_GROUPS else Group(None, None)


def _truncate_text(text: str) -> str:
    return shorten_text(text, MAX_TEXT_LENGTH)
