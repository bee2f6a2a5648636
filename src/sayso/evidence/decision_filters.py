"""The filters that narrow an audit archive's CSV and report."""

import re
from typing import Literal

import msgspec

from sayso.evidence.decision_rows import DecisionRow
from sayso.protocol.envelope import APPROVING

# A verdict, `approved` (accept or edit), `revoked`, or a reported result.
DecisionOutcome = Literal[
    "approved", "accept", "edit", "reject", "respond", "ignore", "cancel", "revoked", "succeeded", "failed"
]

# The pages show a verdict in the past tense.
_VERDICTS_BY_PAST_TENSE = {
    "accepted": "accept",
    "edited": "edit",
    "rejected": "reject",
    "responded": "respond",
    "answered": "respond",
    "ignored": "ignore",
    "cancelled": "cancel",
    "canceled": "cancel",
}
_DISPLAY_SEPARATOR_PATTERN = re.compile(r"[\s<>,]+")
# The end of `Name <address>`, as the report and the CSV show a reviewer.
_DISPLAY_ADDRESS_PATTERN = re.compile(r"<([^\s<>@]+@[^\s<>@]+)>$")


class DecisionFilters(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Each filter matches a whole value, ignoring case and surrounding spaces."""

    agent: str | None = None
    system: str | None = None
    action: str | None = None
    reviewer: str | None = None  # A user id or an email address.
    outcome: DecisionOutcome | None = None

    def matches_row(self, row: DecisionRow) -> bool:
        """`row` must not be redacted."""
        return self.matches_request(row) and self._matches_reviewer(row) and self._matches_outcome(row)

    def matches_request(self, row: DecisionRow) -> bool:
        """An erased row has no agent or system. It matches any, so that an erasure cannot hide a decision."""
        return _matches_text(self.action, row["action"]) and (
            bool(row["erased"])
            or (_matches_text(self.agent, row["agent_id"]) and _matches_text(self.system, row["system_id"]))
        )

    def _matches_reviewer(self, row: DecisionRow) -> bool:
        """Match a voter, a user whom a delegate represented, or the user whose grant decided."""
        if self.reviewer is None:
            return True
        if row["erased"] and row["decided_by_id"].startswith("grant:") and "@" not in self.reviewer:
            return True  # The erasure removed `grant_user_id`.
        user_ids = f"{row['decided_by_id']},{row['on_behalf_of_id']},{row['grant_user_id']}".split(",")
        return any(_matches_text(self.reviewer, value) for value in list_reviewer_values(user_ids, row["decided_by"]))

    def _matches_outcome(self, row: DecisionRow) -> bool:
        match self.outcome:
            case None:
                return True
            case "approved":
                return row["decision"] in APPROVING
            case "revoked":
                return bool(row["revoked_at"])
        return self.outcome in (row["decision"], row["execution"])


def list_reviewer_values(user_ids: list[str], decider_display: str) -> list[str]:
    """Return the values of the `reviewer` filter that match a decision: `user_ids` and the displayed addresses."""
    return user_ids + [word for word in _DISPLAY_SEPARATOR_PATTERN.split(decider_display) if "@" in word]


def parse_reviewer_filter(text: str) -> str:
    """Return the id or the address in `text`. Raise ValueError for a name, which would silently match nothing."""
    if match := _DISPLAY_ADDRESS_PATTERN.search(text):
        return match[1]
    if text and "@" not in text and not normalize_filter_value(text).startswith(("usr_", "grant:")):
        raise ValueError("must be an email address or a user id")
    return text


def normalize_outcome_filter(value: object) -> object:
    """Ignore case and surrounding spaces, and accept a verdict's past tense. The caller validates the result."""
    if not isinstance(value, str):
        return value
    text = normalize_filter_value(value)
    return _VERDICTS_BY_PAST_TENSE.get(text, text)


def normalize_filter_value(text: str) -> str:
    return text.strip().casefold()


def _matches_text(expected: str | None, value: str) -> bool:
    return expected is None or normalize_filter_value(expected) == normalize_filter_value(value)
