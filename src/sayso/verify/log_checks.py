"""Verify the events against a signed log.

1. The key has signed every checkpoint.
2. The entries reproduce each checkpoint's root; or, in a bundle, proofs tie the events and older checkpoints to one.
3. Every inclusion and consistency proof leads to its checkpoint.
4. Every entry has its event or a signed erasure statement, and every event has its entry.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sayso.evidence import merkle
from sayso.evidence.checkpoints import Checkpoint, VerifierKey, get_log_name, parse_log_name
from sayso.evidence.log_record import LOG_SPEC, LogRecord
from sayso.protocol.times import MINUTE, from_iso, to_iso
from sayso.verify.configuration_checks import check_configuration_events
from sayso.verify.event_index import EventIndex
from sayso.verify.report import CheckedLog, Problem, Report

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

# Events enter the log in commit order, which can differ from `occurred_at` order by up to this duration.
MAX_REORDERING_MS = MINUTE

_COUNT_INTERIOR_OMISSIONS = """
    WITH requests AS (
        SELECT position, approval_id, EXISTS (SELECT 1 FROM links WHERE approval_id = proven.approval_id) AS is_present
        FROM proven WHERE log = :log AND seq = 1 AND approval_id NOT IN (SELECT approval_id FROM erased)
    )
    SELECT min(approval_id), count(*) FROM requests WHERE NOT is_present AND position
        BETWEEN (SELECT min(position) FROM requests WHERE is_present)
        AND (SELECT max(position) FROM requests WHERE is_present)
"""


@dataclass(frozen=True)
class VerificationOptions:
    """The checks that the auditor has chosen to skip."""

    partial: bool = False  # Allow log entries of approvals that are not in the input, except in a period export.
    unlogged: bool = False  # Allow events and entries that claim to be newer than the checkpoint or of another project.
    timestamp_roots: Sequence["Certificate"] = ()  # Without any, the signatures of RFC 3161 tokens are not checked.


@dataclass
class _SignedHead:
    location: str
    checkpoint: Checkpoint
    record: LogRecord
    is_from_auditor: bool  # Passed with --checkpoint, not read from the input.


def check_logs(
    index: EventIndex,
    report: Report,
    keys: Sequence[VerifierKey],
    auditor_checkpoints: Sequence[tuple[str, str]],
    options: VerificationOptions,
    *,
    period_logs: Collection[str],
) -> None:
    """`period_logs` are skipped, because `check_periods` verifies them."""
    index.db.executescript(
        "CREATE INDEX IF NOT EXISTS by_hash ON links (content_sha256, approval_id, seq);"
        "CREATE INDEX IF NOT EXISTS by_approval ON links (approval_id)"
    )
    notes = [(location, record, False) for location, record in index.checkpoint_records]
    notes += [
        (location, LogRecord(LOG_SPEC, parse_log_name(note), note), True) for location, note in auditor_checkpoints
    ]
    log_names = {key.log for key in keys}
    for location, record, is_from_auditor in notes:
        if is_from_auditor and record.log not in log_names:
            report.add_problem(
                Problem("signature", f"is a checkpoint of {record.log}, for which no --key was given", location)
            )
    for key in dict.fromkeys(key for key in keys if key.log not in period_logs):
        _LogChecker(index, report, key, options).check_log([note for note in notes if note[1].log == key.log])
    for project_id, count in index.db.execute("SELECT project_id, count(*) FROM links GROUP BY 1"):
        if get_log_name(project_id) not in log_names:
            if options.unlogged:
                report.record_skipped("events", count, f"Events of {project_id or 'no project'} against a log: no key")
            else:
                description = f"The events of {project_id or 'no project'} ({count:,})"
                report.add_problem(Problem("not_logged", f"{description} belong to no log whose --key was given"))
    for log, location, count in index.db.execute("SELECT log, min(source), count(*) FROM keyless_records GROUP BY 1"):
        if options.unlogged:
            report.record_skipped("log_records", count, f"Records of the log {log}: no key")
        else:
            report.add_problem(
                Problem("unknown_log", f"is a record of the log {log}, for which no --key was given", location)
            )


class _LogChecker:
    def __init__(self, index: EventIndex, report: Report, key: VerifierKey, options: VerificationOptions) -> None:
        self._db = index.db
        self._report = report
        self._key = key
        self._options = options
        self._parameters = {"log": key.log, "prefix": get_log_name("")}

    def _report_problem(self, kind: str, cause: str, location: str | None = None) -> None:
        self._report.add_problem(Problem(kind, cause, location or self._key.log))

    def check_log(self, notes: list[tuple[str, LogRecord, bool]]) -> None:
        initial_problem_count = self._report.problem_count
        heads = self._verify_signatures(notes)
        if not heads:
            if not notes:
                self._report_problem(
                    "no_log", "no checkpoint of this log was given; add the output of `sayso export log`"
                )
            return
        has_entries = self._db.execute("SELECT 1 FROM entries WHERE log = :log LIMIT 1", self._parameters).fetchone()
        is_bundle = not has_entries and any(head.record.proofs for head in heads)
        roots = {head.checkpoint.size: head.checkpoint.root for head in heads}
        if is_bundle:
            self._check_bundles(heads)
        else:
            roots |= self._rebuild_tree(heads)
        for head in heads:
            self._check_inclusion_proofs(head)
            self._check_consistency_proof(head, roots)
        if self._report.problem_count > initial_problem_count:
            return  # Missing events in an invalid log would only be follow-on errors.
        self._db.execute("CREATE INDEX IF NOT EXISTS proven_by_hash ON proven (content_sha256)")
        self._check_erasures()
        check_configuration_events(self._db, self._report, self._key.log, allow_unlogged=self._options.unlogged)
        skipped_count = self._check_missing_events(is_bundle)
        size = max(
            head.checkpoint.size for head in heads if not is_bundle or head.record.proofs or head.is_from_auditor
        )
        older_sizes = sorted(
            {head.checkpoint.size for head in heads if head.is_from_auditor and head.checkpoint.size < size}
        )
        logged_count = self._check_unlogged_events(size)
        self._report.logs.append(
            CheckedLog(self._key.log, size, logged_count, not (is_bundle or skipped_count), older_sizes)
        )
        if not any(head.is_from_auditor for head in heads):
            self._report.record_unchecked_history()

    def _verify_signatures(self, notes: list[tuple[str, LogRecord, bool]]) -> list[_SignedHead]:
        heads = []
        for location, record, is_from_auditor in notes:
            try:
                heads.append(
                    _SignedHead(location, self._key.verify_checkpoint(record.checkpoint or ""), record, is_from_auditor)
                )
            except ValueError as error:
                self._report_problem("signature", f"the checkpoint {error}", location)
        return heads

    def _rebuild_tree(self, heads: list[_SignedHead]) -> dict[int, bytes]:
        """Return the tree's root at each size that a checkpoint or a consistency proof names."""
        roots = dict.fromkeys((head.checkpoint.size for head in heads), b"")
        signed_size = max(roots)
        roots |= dict.fromkeys((head.record.consistency.old_size for head in heads if head.record.consistency), b"")
        tree, previous = merkle.Frontier(), None
        roots[0] = tree.compute_root()
        parameters = self._parameters | {"size": signed_size}
        query = "SELECT * FROM entries WHERE log = :log AND position < :size ORDER BY position"
        for _, position, *entry in self._db.execute(query, parameters):
            if position > tree.size:
                break
            if position == tree.size:
                tree.add(merkle.hash_leaf(entry[0]))
                if tree.size in roots:
                    roots[tree.size] = tree.compute_root()
            elif entry != previous:
                self._report_problem("rewritten", f"the log has two different entries at index {position}")
            previous = entry
        for head in heads:
            size = head.checkpoint.size
            if size > tree.size:
                cause = f"the checkpoint covers {size:,} entries, but the files hold only the first {tree.size:,}"
                self._report_problem(
                    "log_cut", f"{cause}; if they are outdated, add a fresh `sayso export log`", head.location
                )
            elif roots[size] != head.checkpoint.root:
                cause = f"the log's first {size:,} entries are not those that this checkpoint signed"
                self._report_problem("rewritten", cause, head.location)
        insert_query = (
            "INSERT INTO proven SELECT * FROM entries WHERE log = :log AND position < :size GROUP BY position"
        )
        self._db.execute(insert_query, parameters)
        query = "SELECT count(*) FROM entries WHERE log = :log AND position >= :size"
        [(unsigned_count,)] = self._db.execute(query, parameters)
        if self._options.unlogged:
            self._report.record_skipped("log_entries", unsigned_count, "Entries that no checkpoint covers")
        elif unsigned_count:
            self._report_problem(
                "unsigned_entries", f"no checkpoint covers {unsigned_count:,} entries from index {signed_size:,} on"
            )
        return roots

    def _check_inclusion_proofs(self, head: _SignedHead) -> None:
        checkpoint = head.checkpoint
        for proof in head.record.proofs:
            entry = proof.entry
            leaf = merkle.hash_leaf(entry.content_sha256)
            if not merkle.verify_inclusion(proof.hashes, leaf, proof.index, checkpoint.size, checkpoint.root):
                self._report_problem(
                    "proof", f"the proof for event {entry.seq} does not lead to the checkpoint", head.location
                )
            row = (self._key.log, proof.index, entry.content_sha256, entry.approval_id, entry.seq)
            self._db.execute("INSERT INTO proven VALUES (?, ?, ?, ?, ?)", row)

    def _check_consistency_proof(self, head: _SignedHead, roots: dict[int, bytes]) -> None:
        if (proof := head.record.consistency) is None:
            return
        old_size, size, root = proof.old_size, head.checkpoint.size, head.checkpoint.root
        old_root = roots.get(old_size) if old_size else merkle.Frontier().compute_root()
        if old_size > size:
            is_valid = False
        elif old_root is not None:
            is_valid = merkle.verify_consistency(proof.hashes, old_size, old_root, size, root)
        elif merkle.omits_old_root(old_size, size):
            # Without the old root, only the number of hashes can be checked.
            is_valid = merkle.compute_consistency_roots([root, *proof.hashes], old_size, size) is not None
            description = f"Consistency proofs that need a --checkpoint of size {old_size:,}"
            self._report.record_skipped("consistency_proofs", 1, description)
        else:
            computed_roots = merkle.compute_consistency_roots(proof.hashes, old_size, size)
            is_valid = computed_roots is not None and computed_roots[1] == root
        if not is_valid:
            cause = f"the consistency proof from size {old_size:,} does not lead to the checkpoint"
            self._report_problem("proof", cause, head.location)

    def _check_bundles(self, heads: list[_SignedHead]) -> None:
        for head in heads:
            for bundle in heads if head.is_from_auditor else ():
                if bundle.record.proofs and not _has_consistency_proof(head.checkpoint, bundle.checkpoint, heads):
                    cause = f"no proof shows that this checkpoint and the one in {bundle.location} share a history"
                    self._report_problem(
                        "rewritten", f"{cause}; export the bundle with --since {head.checkpoint.size}", head.location
                    )
        # Otherwise an attacker could delete approvals from an export and replace its entries with proofs for the rest.
        query = "SELECT count(*) FROM (SELECT approval_id FROM links UNION SELECT approval_id FROM erased)"
        if self._db.execute(query).fetchone()[0] > 1 and not self._options.partial:
            self._report_problem(
                "log_cut", "proofs cannot show that no approval is missing; add the whole log, or --partial"
            )
        self._report.record_unchecked("Whether later events or other approvals are missing: a bundle has only proofs.")

    def _check_erasures(self) -> None:
        self._db.execute("CREATE INDEX IF NOT EXISTS erased_by_hash ON erased (content_sha256)")
        query = """
            SELECT source, approval_id, NULL, seq FROM erased WHERE log = :log AND NOT EXISTS (
                SELECT 1 FROM proven WHERE (log, content_sha256, approval_id, seq)
                    = (erased.log, erased.content_sha256, erased.approval_id, erased.seq)
            )
        """
        for identifiers in self._db.execute(query, self._parameters):
            self._report.add_problem(
                Problem("not_logged", "the erasure statement names an entry not in the log", *identifiers)
            )
        query = """
            SELECT approval_id, count(DISTINCT content_sha256) FROM erased
            WHERE log = :log AND NOT EXISTS (SELECT 1 FROM links WHERE approval_id = erased.approval_id) GROUP BY 1
        """
        for approval_id, event_count in self._db.execute(query, self._parameters):
            self._report.record_erasure(approval_id, event_count)

    def _check_missing_events(self, is_bundle: bool) -> int:
        """The tree covers only an entry's hash, so its approval_id and seq are compared with the hashed event's."""
        skipped_count = 0
        query = """
            SELECT DISTINCT position, approval_id, seq,
                (SELECT source FROM links WHERE content_sha256 = proven.content_sha256),
                EXISTS (SELECT 1 FROM links WHERE approval_id = proven.approval_id),
                EXISTS (
                    SELECT 1 FROM erased WHERE (log, content_sha256, approval_id, seq)
                        = (proven.log, proven.content_sha256, proven.approval_id, proven.seq)
                )
            FROM proven
            WHERE log = :log AND NOT (seq = 0 AND is_configuration_entry(content_sha256, approval_id)) AND NOT EXISTS (
                SELECT 1 FROM links INDEXED BY by_hash
                WHERE (content_sha256, approval_id, seq) = (proven.content_sha256, proven.approval_id, proven.seq)
            )
        """
        for position, approval_id, seq, event_source, has_other_events, is_erased in self._db.execute(
            query, self._parameters
        ):
            if event_source:
                cause = f"entry {position} of the log has this event's hash, but another approval_id or seq"
                self._report_problem("entry_mismatch", cause, event_source)
                continue
            # Erasure applies to a whole approval. Otherwise a statement could hide the end of a retained chain.
            if is_erased and not has_other_events:
                continue
            if self._options.partial and not (has_other_events or is_bundle):
                skipped_count += 1
                continue
            explanation = (
                "its chain was cut off or rewritten"
                if has_other_events
                else "the approval was deleted, left out, or sent to another sink"
            )
            cause = f"entry {position} of the signed log has no event: {explanation}"
            self._report.add_problem(
                Problem("not_as_logged" if has_other_events else "deleted", cause, None, approval_id, None, seq)
            )
        description = "Entries without an event, which could be the end of a chain, because of --partial"
        self._report.record_skipped("log_entries", skipped_count, description)
        if skipped_count:
            self._report_omitted_approvals()
        return skipped_count

    def _report_omitted_approvals(self) -> None:
        """An omission is not an error: the input does not state which approvals it should hold."""
        self._report.record_unchecked(
            "Whether an approval is missing: --partial proves no period. `sayso export events --from --to` does."
        )
        [(first_id, count)] = self._db.execute(_COUNT_INTERIOR_OMISSIONS, self._parameters)
        if count:
            self._report.record_unchecked(
                f"Approvals that are absent, though logged between two that are present ({count:,}), e.g. {first_id}."
            )

    def _check_unlogged_events(self, size: int) -> int:
        """Report the events that are not in the log, and return the number of those that are."""
        logged_condition = "EXISTS (SELECT 1 FROM proven WHERE content_sha256 = links.content_sha256 AND log = :log)"
        count_query = f"SELECT count(DISTINCT content_sha256), max(occurred_at) FROM links WHERE {logged_condition}"
        logged_count, latest_logged_at = self._db.execute(count_query, self._parameters).fetchone()
        cutoff_time, newer_count = "", 0
        with suppress(ValueError, OverflowError):
            cutoff_time = to_iso(from_iso(latest_logged_at or "") - MAX_REORDERING_MS)
        query = f"""
            SELECT source, approval_id, event_id, seq, occurred_at FROM links
            WHERE :prefix || project_id = :log AND NOT {logged_condition} GROUP BY content_sha256
        """
        for *identifiers, occurred_at in self._db.execute(query, self._parameters):
            if occurred_at < cutoff_time:
                self._report.add_problem(
                    Problem("not_logged", "it is not in the signed log, though later events are", *identifiers)
                )
            elif self._options.unlogged and logged_count:
                newer_count += 1
            else:
                cause = "it is not in the signed log; if it is newer, add a fresh `sayso export log`"
                self._report.add_problem(Problem("not_logged", cause, *identifiers))
        self._report.record_skipped(
            "events", newer_count, f"The events that the checkpoint of size {size:,} does not cover"
        )
        return int(logged_count)


def _has_consistency_proof(first: Checkpoint, second: Checkpoint, heads: list[_SignedHead]) -> bool:
    old, new = sorted((first, second), key=lambda checkpoint: checkpoint.size)
    proofs = [head.record.consistency.hashes for head in heads if head.record.consistency and head.checkpoint == new]
    return any(merkle.verify_consistency(proof, old.size, old.root, new.size, new.root) for proof in [[], *proofs])
