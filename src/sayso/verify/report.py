"""The result of a verification. The field names of these structs are the keys of the `--json` report."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Literal

import msgspec

from sayso.protocol.invisible import escape_json, escape_line
from sayso.verify.checked_archive import CheckedArchive
from sayso.verify.spooled_list import SpooledList
from sayso.verify.timestamp_report import CheckedTimestamps

MAX_LISTED_PROBLEMS = 1000
MAX_LISTED_ERASURES = 1000
MAX_SIGNATURES_IN_TEXT = 1000

type SkippedKind = Literal[
    "files", "events", "log_records", "log_entries", "consistency_proofs", "configuration_events", "signatures"
]

_VERDICT_TEMPLATES = {
    "chains": "Verified: {}. Every chain is unbroken up to its last event here.",
    "partial_log": "Verified only: {}. This is not the whole history.",
    "period": "Verified: {}. No event of the {} is missing.",
    "complete_log": "Verified: {}. Every chain is whole.",
}


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    cause: str
    where: str | None = None
    approval_id: str | None = None
    event_id: str | None = None
    seq: int | None = None

    def __str__(self) -> str:
        event = f"event {self.seq}" + (f" ({self.event_id})" if self.event_id else "") if self.seq else None
        return ": ".join(filter(None, [self.where, ", ".join(filter(None, [self.approval_id, event])), self.cause]))


class CheckedLog(msgspec.Struct, frozen=True):
    log: str
    size: int
    events: int
    complete: bool
    grew_from: list[int]


class CheckedPeriod(msgspec.Struct, frozen=True, kw_only=True):
    """What one period export proves. Times are in UTC, a bound of None is open, and `end` is exclusive."""

    log: str
    where: str
    start: str | None = msgspec.field(name="from")
    end: str | None = msgspec.field(name="to")
    proven_until: str  # The earlier of `end` and `exported_at`.
    exported_at: str
    sink: str
    first_index: int
    end_index: int
    events: int  # The approvals' events that occurred in the period, without the earlier events of their chains.
    approvals: int
    external_events: int  # The events that the verifier needed from a sink's files.
    erased_entries: int
    withheld_entries: int
    margin_entries: int

    @property
    def is_whole_log(self) -> bool:
        return not (self.start or self.end or self.withheld_entries or self.margin_entries)

    def iter_lines(self) -> Iterator[str]:
        totals = f"{_format_count(self.events, 'event')} of {_format_count(self.approvals, 'approval')}"
        yield f"Period of {self.log}, from {self.start or 'its start'} until {self.proven_until}: {totals}."
        if self.end and self.end > self.proven_until:
            yield f"  It had not ended when it was exported. Nothing is proven from then until {self.end}."
        counts = f"{self.erased_entries:,} erased, {self.withheld_entries:,} withheld"
        yield f"  Entries without their events: {counts}, {self.margin_entries:,} in the margins outside the period."
        if self.withheld_entries:
            yield "  Withheld entries hold a secret that a Reader may not see. A Reviewer's export has their events."


class Signature(msgspec.Struct, frozen=True):
    """A vote or decision whose passkey signature is valid."""

    approval_id: str
    seq: int
    decision: str
    args_sha256: str
    reviewer_id: str
    reviewer: str
    fingerprint: str
    in_decision: bool  # False for a vote that no decision counted.

    def __str__(self) -> str:
        suffix = "" if self.in_decision else " (a vote that no decision counted)"
        signer = f"{self.reviewer}, passkey {self.fingerprint}"
        return f"{self.approval_id}, event {self.seq}: {self.decision}, signed by {signer}{suffix}"


class SigningPasskey(msgspec.Struct, frozen=True):
    reviewer_id: str
    reviewer: str
    fingerprint: str
    rp_id: str
    registered_at: str
    signatures: int

    def __str__(self) -> str:
        owner = f"{self.reviewer} ({self.reviewer_id}), registered at {self.registered_at} for {self.rp_id}"
        return f"Passkey {self.fingerprint}: {owner}, {_format_count(self.signatures, 'signature')}."


class Report(msgspec.Struct):
    events: int = 0
    approvals: int = 0
    problem_count: int = 0
    problems: list[Problem] = []
    logs: list[CheckedLog] = []
    periods: list[CheckedPeriod] = []  # Proven only if `problem_count` is 0.
    archives: list[CheckedArchive] = []
    not_checked: list[str] = []
    skipped: dict[SkippedKind, int] = {}  # Counts of the input that is neither verified nor invalid.
    erased_events: int = 0
    erased_approvals: int = 0
    erased_approval_ids: list[str] = []
    configuration_events: int = 0
    signed_decisions: int = 0
    signatures: SpooledList[Signature] = msgspec.field(default_factory=partial(SpooledList, Signature))
    passkeys: SpooledList[SigningPasskey] = msgspec.field(default_factory=partial(SpooledList, SigningPasskey))
    timestamps: list[CheckedTimestamps] = []
    has_evidence: bool = False  # Whether any document has the `spec` of an event or a log record.

    def add_problem(self, problem: Problem) -> None:
        self.problem_count += 1
        if len(self.problems) < MAX_LISTED_PROBLEMS:
            self.problems.append(problem)

    def record_unchecked(self, description: str) -> None:
        self.not_checked.append(description)

    def record_unchecked_history(self) -> None:
        self.record_unchecked(
            "Whether the log itself is out of date, or was signed again after a change to Sayso's database. "
            "That requires a --checkpoint that you saved earlier."
        )

    def record_skipped(self, kind: SkippedKind, count: int, description: str) -> None:
        if count:
            self.skipped[kind] = self.skipped.get(kind, 0) + count
            self.record_unchecked(f"{description} ({count:,}).")

    def record_erasure(self, approval_id: str, event_count: int) -> None:
        self.erased_approvals += 1
        self.erased_events += event_count
        if len(self.erased_approval_ids) < MAX_LISTED_ERASURES:
            self.erased_approval_ids.append(approval_id)

    @property
    def exit_code(self) -> int:
        return 2 if not self.has_evidence else 1 if self.problem_count else 0

    @property
    def scope(self) -> Literal["none", "chains", "partial_log", "period", "complete_log"]:
        """What the verdict covers."""
        if self.exit_code:
            return "none"
        if not self.logs:
            return "chains"
        if any(archive.unauthenticated_projects for archive in self.archives):
            return "partial_log"
        is_complete = all(log.complete for log in self.logs) and "events" not in self.skipped
        if is_complete:
            return "complete_log"
        period_logs = {period.log for period in self.periods}
        is_period = bool(period_logs) and all(log.complete or log.log in period_logs for log in self.logs)
        return "period" if is_period else "partial_log"

    def iter_json(self) -> Iterator[str]:
        """Yield one line of JSON in chunks, so that a spooled list is never in memory."""
        report = {"ok": self.exit_code == 0, "scope": self.scope} | msgspec.structs.asdict(self)
        for index, (name, value) in enumerate(report.items()):
            yield f'{"," if index else "{"}"{name}":'
            if isinstance(value, SpooledList):
                yield "["
                yield from (("," if number else "") + _encode_json(element) for number, element in enumerate(value))
                yield "]"
            else:
                yield _encode_json(value)
        yield "}\n"

    def iter_text(self) -> Iterator[str]:
        """Escape control characters: ids and file names come from the input and could inject terminal sequences."""
        return (f"{escape_line(line)}\n" for line in self._iter_lines())

    def _iter_lines(self) -> Iterator[str]:
        yield from map(str, self.problems)
        if self.problem_count > len(self.problems):
            yield f"… and {self.problem_count - len(self.problems):,} more."
        totals = f"{_format_count(self.events, 'event')} of {_format_count(self.approvals, 'approval')}"
        if not self.has_evidence:
            yield "NOT VERIFIED: no event could be read."
            return
        if self.problem_count:
            # The events of a damaged archive are not read, and "in 0 events" would suggest that it is empty.
            suffix = f" in {totals}" if self.events else ""
            yield f"NOT VERIFIED: {_format_count(self.problem_count, 'problem')}{suffix}."
        else:
            yield _VERDICT_TEMPLATES[self.scope].format(totals, "periods" if len(self.periods) > 1 else "period")
            for period in self.periods:
                yield from period.iter_lines()
            yield from map(str, self.archives)
            yield from self._describe_logs()
            yield from self._describe_erasures()
            yield from self._describe_signatures()
            yield from (line for result in self.timestamps for line in result.iter_lines())
        yield from (f"Not checked: {description}" for description in dict.fromkeys(self.not_checked))

    def _describe_logs(self) -> Iterator[str]:
        for log in self.logs:
            suffix = ", and none of its entries is missing" if log.complete else ""
            yield f"The log {log.log}, signed at size {log.size:,}, holds {log.events:,} of them{suffix}."
            yield from (f"It has only grown since the checkpoint of size {size:,}." for size in log.grew_from)

    def _describe_signatures(self) -> Iterator[str]:
        if self.signatures:
            decisions = _format_count(self.signed_decisions, "decision")
            yield f"Signed with passkeys: {decisions}, {_format_count(len(self.signatures), 'signature')}."
            yield from (f"  {signature}" for signature in islice(self.signatures, MAX_SIGNATURES_IN_TEXT))
            if len(self.signatures) > MAX_SIGNATURES_IN_TEXT:
                yield f"  … and {len(self.signatures) - MAX_SIGNATURES_IN_TEXT:,} more, which --json lists."
            yield from map(str, self.passkeys)

    def _describe_erasures(self) -> Iterator[str]:
        if self.erased_approvals:
            erased = (
                f"{_format_count(self.erased_events, 'event')} of {_format_count(self.erased_approvals, 'approval')}"
            )
            yield f"Erased, according to statements signed with the log's key: {erased}."
            yield from (f"  {approval_id}" for approval_id in self.erased_approval_ids)
            if unlisted_count := self.erased_approvals - len(self.erased_approval_ids):
                yield f"  … and {unlisted_count:,} more, listed in the input's `erasure` and `omission` records."


def _encode_json(value: object) -> str:
    return escape_json(msgspec.json.encode(value).decode())


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
