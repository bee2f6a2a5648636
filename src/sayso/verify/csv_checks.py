"""Verify an archive's CSV against rows that are rebuilt from its events, so that no signature can make it pass."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sayso.evidence.decision_filters import DecisionFilters
from sayso.evidence.decision_rows import DecisionRow, build_row, escape_formula, list_mismatched_columns
from sayso.protocol.markers import MARKER_PATTERN
from sayso.protocol.times import from_iso
from sayso.verify.chain_store import ChainStore, StoredChain
from sayso.verify.checked_archive import RowCounts
from sayso.verify.csv_reader import CsvError
from sayso.verify.report import Problem, Report

# A marker, with the quotes that it adds to a number, or the suffix that distinguishes two equal markers.
_REDACTION_PATTERN = re.compile(rf'"?{MARKER_PATTERN}"?| \((?:edited|[0-9]+)\)"?')
_MAX_QUOTED_LENGTH = 80


class ProjectEvidence(NamedTuple):
    export_id: int  # Increases in the order of the manifest's projects.
    sink: str


@dataclass
class CsvChecker:
    store: ChainStore
    report: Report
    location: str
    period: range
    filters: DecisionFilters
    evidence_by_project: Mapping[str, ProjectEvidence]

    def __post_init__(self) -> None:
        self.counts = RowCounts()
        self._previous_position = (0, -1)

    def check_rows(self, rows: Iterable[tuple[int, dict[str, str]]]) -> None:
        try:
            for row_number, cells in rows:
                if cause := self._find_row_error(cells):
                    location = f"{self.location}, row {row_number}"
                    self.report.add_problem(Problem("csv_row", cause, location, cells["approval_id"][:100]))
        except CsvError as error:
            self.report.add_problem(Problem("csv_format", str(error), f"{self.location}, row {error.row_number}"))
            return
        for evidence in self.evidence_by_project.values():
            for approval_id in self.store.iter_approvals_without_row(evidence.export_id):
                if cause := self._find_absence_error(
                    self.store.load_chain(evidence.export_id, approval_id, self.period)
                ):
                    self.report.add_problem(Problem("csv_missing_row", cause, self.location, approval_id))

    def _find_absence_error(self, chain: StoredChain) -> str | None:
        if not chain.is_complete:
            self.counts.undetermined_approvals += 1
        elif chain.decision_index is not None:
            if (expected := _try_build_row(chain)) is None:
                return "its events lack members that a row is built from"
            if self.filters.matches_row(expected):
                return "was decided in the period and matches the filters, but has no row"
        return None

    def _find_row_error(self, cells: dict[str, str]) -> str | None:
        if (evidence := self.evidence_by_project.get(cells["project_id"])) is None:
            return "its project_id is not a project of the manifest"
        is_first_row = self.store.record_row(evidence.export_id, cells["approval_id"])
        chain = self.store.load_chain(evidence.export_id, cells["approval_id"], self.period)
        if chain.is_complete and chain.decision_index is None:
            return "the evidence has no decision of this approval in the period"
        if not is_first_row:
            return "is a second row of this approval"
        # Other sinks can retain the events of an erased approval.
        if cells["erased"] and "erased" not in chain.omission_reasons and evidence.sink == "database":
            return "is marked as erased, unlike its evidence; if it was erased during the download, download again"
        if chain.decision_index is None or not chain.is_complete:
            self.counts.unchecked += 1
            return None if self._is_in_period(cells["decided_at"]) else "its decided_at is not in the period"
        self.counts.checked += 1
        self.counts.redacted += bool(cells["redacted"] or cells["erased"])
        position = (evidence.export_id, chain.decision_index)
        is_in_order, self._previous_position = position > self._previous_position, position
        return self._compare_row(chain, cells) or (None if is_in_order else "is not in the order of the log")

    def _compare_row(self, chain: StoredChain, cells: dict[str, str]) -> str | None:
        if (expected := _try_build_row(chain)) is None:
            return "its events lack members that a row is built from"
        if columns := list_mismatched_columns(expected, cells) or _list_misredacted_columns(expected, cells):
            column, *other_columns = columns
            cause = f"{column} is {_quote_cell(cells[column])}, but the evidence has {_quote_cell(expected[column])}"
            return f"{cause}; also differing: {', '.join(other_columns)}" if other_columns else cause
        if not self.filters.matches_row(expected | {"erased": cells["erased"]}):
            return "does not match the manifest's filters"
        return None

    def _is_in_period(self, time_text: str) -> bool:
        try:
            return from_iso(time_text) in self.period
        except ValueError:
            return False


def _try_build_row(chain: StoredChain) -> DecisionRow | None:
    """A valid chain can lack members that Sayso's own events always have."""
    try:
        return build_row(chain.events)
    except (LookupError, TypeError, AttributeError, RecursionError):
        return None


def _list_misredacted_columns(expected: DecisionRow, cells: dict[str, str]) -> list[str]:
    """Redaction can hide text, but not change it. A response is exempt, because its JSON is formatted again."""
    return [
        column
        for column in cells["redacted"].split()
        if column != "response"
        and "⟦" not in expected[column]  # Text that imitates a marker is escaped.
        and not _is_redaction(cells[column], escape_formula(expected[column]))
    ]


def _is_redaction(cell: str, original: str) -> bool:
    """Apostrophes are ignored: formula escaping depends on the next character, which can be in a secret."""
    first, *parts = _REDACTION_PATTERN.split(cell.replace("'", ""))
    original, offset = original.replace("'", ""), len(first)
    if not (parts and original.startswith(first)):
        return False
    for part in parts[:-1]:
        if (offset := original.find(part, offset)) < 0:
            return False
        offset += len(part)
    return original.endswith(parts[-1], offset)


def _quote_cell(cell: str) -> str:
    return repr(cell[:_MAX_QUOTED_LENGTH]) + ("…" if len(cell) > _MAX_QUOTED_LENGTH else "")
