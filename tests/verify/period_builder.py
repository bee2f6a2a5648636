"""Builds period exports without a server, so that a test can choose the times and sign a false statement."""

import io
import json

from msgspec.structs import replace

from harness.evidence import SIGNER
from sayso.evidence import merkle
from sayso.evidence.configuration_events import build_configuration_entry
from sayso.evidence.log_record import Consistency, Entry, Inclusion
from sayso.evidence.period_records import (
    PERIOD_SPEC,
    CheckpointRecord,
    ContextRecord,
    EntriesRecord,
    LineDigest,
    OmissionRecord,
    PeriodHeader,
    PeriodTrailer,
    RangeProof,
    TimedCheckpoint,
    parse_period_record,
)
from sayso.protocol.exact_json import dumps
from sayso.protocol.times import from_iso, to_iso
from sayso.verify import verify_evidence
from sayso.verify.documents import Source
from sayso.verify.log_checks import VerificationOptions
from sayso.verify.report import Report


def get_entry(event):
    content_sha256 = event["integrity"]["content_sha256"]
    if "approval_id" in event:
        return Entry(content_sha256, event["approval_id"], event["seq"])
    return build_configuration_entry(event["event_type"], content_sha256)


def sign_lines(lines, signer=SIGNER):
    """Return `lines`, which start with a header, and a valid trailer for them."""
    digest = LineDigest()
    for line in lines:
        digest.add_line(line)
    trailer = PeriodTrailer(PERIOD_SPEC, digest.line_count, digest.compute_sha256())
    header = parse_period_record(lines[0])
    return [*lines, dumps(replace(trailer, signature=signer.sign_message(trailer.build_message(header))))]


class Log:
    def __init__(self, events, signer=SIGNER):
        self.events, self.signer = events, signer
        self.entries = [get_entry(event) for event in events]

    def hash_subtree(self, start, end):
        entries = self.entries[start:end]
        return merkle.Frontier(merkle.hash_leaf(entry.content_sha256) for entry in entries).compute_root()

    def sign_checkpoint(self, size, time=None):
        return self.signer.sign(size, self.hash_subtree(0, size), time)

    def sign_timed_checkpoint(self, size):
        return TimedCheckpoint(self.sign_checkpoint(size, from_iso(self.events[size - 1]["occurred_at"])))

    def export(self, period, indexes, *, context=(), omissions=None, since=None, **header_fields):
        """Return the lines for the entries at `indexes`, a range. `omissions` maps a reason to log indexes."""
        header = self._sign_header(period, indexes, since, header_fields)
        omissions, records = omissions or {}, [header]
        for index in indexes:
            records.append(EntriesRecord(PERIOD_SPEC, index, [self.entries[index]]))
            records.append(CheckpointRecord(PERIOD_SPEC, self.sign_timed_checkpoint(index + 1)))
        for index in context:
            hashes = merkle.build_inclusion_proof(self.hash_subtree, index, len(self.entries))
            records.append(ContextRecord(PERIOD_SPEC, [Inclusion(index, self.entries[index], hashes)]))
        for reason, omitted_indexes in omissions.items():
            omission = OmissionRecord(PERIOD_SPEC, reason, [self.entries[index] for index in omitted_indexes])
            records.append(replace(omission, signature=self.signer.sign_message(omission.build_message(header))))
        omitted = {index for omitted_indexes in omissions.values() for index in omitted_indexes}
        records += [self.events[index] for index in (*context, *indexes) if index not in omitted]
        return sign_lines([dumps(record) for record in records], self.signer)

    def _sign_header(self, period, indexes, since, header_fields):
        size, (start, end) = len(self.entries), period
        header = PeriodHeader(
            PERIOD_SPEC,
            log=self.signer.key.log,
            start=to_iso(start),
            end=to_iso(end),
            exported_at="2999-01-01T00:00:00.000Z",
            sink="database",
            first_index=indexes.start,
            end_index=indexes.stop,
            checkpoint=self.sign_checkpoint(size),
            verifier_key=str(self.signer.key),
            lower_bound=self.sign_timed_checkpoint(indexes.start) if indexes.start else None,
            upper_bound=self.sign_timed_checkpoint(indexes.stop) if indexes.stop < size else None,
            range_proof=RangeProof(*merkle.build_range_proof(self.hash_subtree, indexes.start, indexes.stop, size)),
            consistency=since and Consistency(since, merkle.build_consistency_proof(self.hash_subtree, since, size)),
        )
        header = replace(header, **header_fields)
        return replace(header, signature=self.signer.sign_message(header.build_message()))


def verify_files(files, options=(), notes=(), keys=(SIGNER.key,)):
    """Return the exit code, the JSON report and the text report. Each of `files` is an iterable of lines."""
    sources = (Source(f"file-{number}", 0, io.BytesIO(b"\n".join(lines))) for number, lines in enumerate(files))
    report, enabled_options = Report(), VerificationOptions(**dict.fromkeys(options, True))
    verify_evidence(sources, report, keys, [("note", note) for note in notes], enabled_options)
    return report.exit_code, json.loads("".join(report.iter_json())), "".join(report.iter_text())
