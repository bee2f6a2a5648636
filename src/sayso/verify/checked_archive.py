"""What `sayso verify` reports about one audit archive. The field names are keys of the `--json` report."""

from collections.abc import Iterator

import msgspec

from sayso.evidence.audit_manifest import CSV_NAME, REPORT_NAME
from sayso.evidence.decision_filters import DecisionFilters


class RowCounts(msgspec.Struct):
    checked: int = 0  # Rows that were compared with their events.
    redacted: int = 0  # Of the checked rows, those with a redacted or erased cell.
    unchecked: int = 0  # Rows whose events are erased, withheld or absent.
    undetermined_approvals: int = 0  # They have neither a row nor their events.


class CheckedArchive(msgspec.Struct, frozen=True):
    where: str
    start: str = msgspec.field(name="from")
    end: str = msgspec.field(name="to")
    time_zone: str
    filters: DecisionFilters
    authenticated_projects: list[str]  # Those whose --key was given.
    unauthenticated_projects: list[str]
    rows: RowCounts

    def __str__(self) -> str:
        filters = ", ".join(f"{name} {value!r}" for name, value in msgspec.to_builtins(self.filters).items())
        origin = "matches its own manifest"
        if self.authenticated_projects:
            origin = f"is signed by the key of {', '.join(self.authenticated_projects)}"
        return (
            f"The archive {self.where} {origin}. Its {CSV_NAME} lists the decisions from {self.start} until {self.end}"
            f"{f', only those with {filters}' if filters else ', unfiltered'}. "
            f"Rows that agree with its events: {self.rows.checked:,}."
        )

    def iter_unchecked_descriptions(self) -> Iterator[str]:
        if self.unauthenticated_projects:
            projects = ", ".join(self.unauthenticated_projects)
            yield f"Whether the evidence and the rows of {projects} in {self.where} are authentic. Add their --key."
        csv_name = f"{self.where}/{CSV_NAME}"
        if self.rows.unchecked:
            yield f"Rows of {csv_name} whose events are erased, withheld or absent ({self.rows.unchecked:,})."
        if count := self.rows.undetermined_approvals:
            yield f"Whether {csv_name} should list approvals with neither a row nor their events ({count:,})."
        if self.rows.redacted:
            yield f"The redacted or erased text in rows of {csv_name} ({self.rows.redacted:,})."
        yield (
            f"Whether {REPORT_NAME}, an `unknown` execution, and a rule that no event names agree "
            "with the history. Only the manifest covers them."
        )
