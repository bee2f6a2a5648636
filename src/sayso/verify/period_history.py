"""Check that a log's period exports, its other records and the auditor's checkpoints share one history."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from sayso.evidence import merkle
from sayso.evidence.checkpoints import Checkpoint, VerifierKey, parse_log_name
from sayso.verify.event_index import EventIndex
from sayso.verify.period_reader import PeriodExport
from sayso.verify.report import Problem, Report

_FIND_CONFLICTING_ENTRY = """
    SELECT position FROM (
        SELECT position, content_sha256 FROM proven WHERE log = :log
        UNION ALL SELECT position, content_sha256 FROM entries WHERE log = :log
    )
    GROUP BY position HAVING min(content_sha256) != max(content_sha256) LIMIT 1
"""
_LIST_ENTRIES = "SELECT position, content_sha256 FROM entries WHERE log = :log GROUP BY position ORDER BY position"


def check_history(
    index: EventIndex, report: Report, exports: Sequence[PeriodExport], auditor_notes: Sequence[tuple[str, str]]
) -> list[int]:
    """`exports` are of one log. Return the sizes of the auditor's checkpoints that are tied to an export."""
    key = exports[0].key
    for (position,) in index.db.execute(_FIND_CONFLICTING_ENTRY, {"log": key.log}):
        report.add_problem(Problem("rewritten", f"the log has two different entries at index {position}", key.log))
    for first, second in combinations(exports, 2):
        if any(second.roots.get(size, root) != root for size, root in first.roots.items()):
            cause = f"this export and the one in {first.location} sign different histories"
            report.add_problem(Problem("rewritten", cause, second.location))
    auditor_checkpoints = list(_verify_notes(key, auditor_notes, report))
    heads = [export.head for export in exports]
    histories = _collect_histories(index, report, key, {*heads, *(checkpoint for _, checkpoint in auditor_checkpoints)})
    sizes = set()
    for location, checkpoint in auditor_checkpoints:
        results = [_is_consistent(checkpoint, export, histories) for export in exports]
        if False in results:
            cause = f"the log's first {checkpoint.size:,} entries are not those that this checkpoint signed"
            report.add_problem(Problem("rewritten", cause, location))
        elif True in results:
            sizes.add(checkpoint.size)
            description = f"Period exports that no proof ties to the checkpoint of size {checkpoint.size:,}"
            report.record_skipped("consistency_proofs", results.count(None), description)
        else:
            report.add_problem(Problem("no_consistency_proof", _describe_missing_proof(checkpoint, heads), location))
    return sorted(sizes)


def _verify_notes(
    key: VerifierKey, notes: Sequence[tuple[str, str]], report: Report
) -> Iterator[tuple[str, Checkpoint]]:
    for location, note in notes:
        if parse_log_name(note) == key.log:
            try:
                yield location, key.verify_checkpoint(note)
            except ValueError as error:
                report.add_problem(Problem("signature", f"the checkpoint {error}", location))


def _collect_histories(
    index: EventIndex, report: Report, key: VerifierKey, checkpoints: set[Checkpoint]
) -> list[dict[int, bytes]]:
    """Return roots by size for each history that the `sayso.log.v1` records in the input prove."""
    histories: defaultdict[Checkpoint, dict[int, bytes]] = defaultdict(dict)
    for location, record in index.checkpoint_records:
        for _, head in _verify_notes(key, [(location, record.checkpoint or "")], report):
            if proof := record.consistency:
                histories[head][head.size] = head.root
                histories[head] |= {
                    old.size: old.root
                    for old in checkpoints
                    if merkle.verify_consistency(proof.hashes, old.size, old.root, head.size, head.root)
                }
    sizes, tree, roots = {checkpoint.size for checkpoint in checkpoints}, merkle.Frontier(), {}
    for position, content_sha256 in index.db.execute(_LIST_ENTRIES, {"log": key.log}):
        if position != tree.size:
            break
        tree.add(merkle.hash_leaf(content_sha256))
        if tree.size in sizes:
            roots[tree.size] = tree.compute_root()
    return [roots, *histories.values()]


def _is_consistent(checkpoint: Checkpoint, export: PeriodExport, histories: list[dict[int, bytes]]) -> bool | None:
    """Return None if the input has no proof that ties `checkpoint` to `export`."""
    head, proof = export.head, export.header.consistency
    if checkpoint.size in export.roots:
        return export.roots[checkpoint.size] == checkpoint.root
    if proof and proof.old_size == checkpoint.size:
        return merkle.verify_consistency(proof.hashes, checkpoint.size, checkpoint.root, head.size, head.root)
    for roots in histories:
        if head.size in roots and checkpoint.size in roots:
            return (roots[head.size], roots[checkpoint.size]) == (head.root, checkpoint.root)
    return None


def _describe_missing_proof(checkpoint: Checkpoint, heads: list[Checkpoint]) -> str:
    size = max(head.size for head in heads)
    is_newer = checkpoint.size > size
    cause = (
        f"the checkpoint covers {checkpoint.size:,} entries, but the exported log had only {size:,}"
        if is_newer
        else f"the checkpoint's size {checkpoint.size:,} is outside the period's entries, and no proof ties it to them"
    )
    return f"{cause}; export the period again with --since {checkpoint.size}, or add a fresh `sayso export log`"
