"""Verify audit archives: first the manifest, then the evidence together with the other input, and last the CSV."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from rich.progress import Progress

from sayso.evidence.audit_manifest import CSV_NAME, MANIFEST_NAME, AuditManifest, get_evidence_name
from sayso.evidence.checkpoints import VerifierKey, get_log_name
from sayso.evidence.period_records import PERIOD_SPEC, PeriodHeader, parse_period_record
from sayso.protocol.exact_json import PARSE_ERRORS
from sayso.protocol.times import from_iso
from sayso.verify.archive_members import Member, open_members
from sayso.verify.chain_store import ChainStore
from sayso.verify.checked_archive import CheckedArchive
from sayso.verify.csv_checks import CsvChecker, ProjectEvidence
from sayso.verify.csv_reader import iter_csv_rows
from sayso.verify.documents import Document, Source
from sayso.verify.manifest_checks import check_manifest_signatures, check_members, read_manifest
from sayso.verify.report import Problem, Report
from sayso.verify.sources import format_path, track_source
from sayso.verify.zip_reader import ArchiveError


class _Archive(NamedTuple):
    name: str
    manifest: AuditManifest
    members: dict[str, Member]
    evidence_by_project: dict[str, ProjectEvidence]


class ArchiveVerifier:
    """Read the sources of every archive before any other, pass all documents to `record_documents`, then `check_csvs`.

    In that order, only those events of a sink's files are stored that an archive needs.
    """

    def __init__(self, report: Report, keys: Sequence[VerifierKey], progress: Progress) -> None:
        self._report = report
        self._keys = keys
        self._progress = progress
        self._exit_stack = ExitStack()
        self._store = self._exit_stack.enter_context(closing(ChainStore()))
        self._archives: list[_Archive] = []
        self._export_ids = count()
        self._current_export_id: int | None = None  # Of the source that is being read, if it is an archive's member.
        self._current_headers: list[tuple[str, str | None, str | None, str]] = []

    def open_archives(self, paths: Iterable[str]) -> bool:
        """Check each archive's manifest and members. Return whether all are intact."""
        for path in paths:
            self._open_archive(path)
        if self._report.problem_count:
            self._report.record_unchecked("The events and the rows, because an archive is not intact.")
        return not self._report.problem_count

    def _open_archive(self, path: str) -> None:
        name, initial_problem_count = format_path(path).rstrip("/"), self._report.problem_count
        try:
            members, metadata_file_count = self._exit_stack.enter_context(open_members(Path(path)))
            manifest = read_manifest(members[MANIFEST_NAME])
            self._report.has_evidence = True
            for problem in check_manifest_signatures(manifest, self._keys, f"{name}/{MANIFEST_NAME}"):
                self._report.add_problem(problem)
            if self._report.problem_count > initial_problem_count:
                return  # The sizes of the members are not authentic, so none is decompressed.
            task_id = self._progress.add_task("Hashing", total=sum(member.size for member in manifest.members.values()))
            for problem in check_members(manifest, members, name, partial(self._progress.advance, task_id)):
                self._report.add_problem(problem)
            self._progress.remove_task(task_id)
        except (ArchiveError, OSError) as error:
            cause = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)
            self._report.add_problem(Problem("invalid_archive", cause, name))
            return
        self._report.record_skipped("files", metadata_file_count, f"Metadata files of macOS or Windows in {name}")
        evidence = {project.id: ProjectEvidence(next(self._export_ids), project.sink) for project in manifest.projects}
        self._archives.append(_Archive(name, manifest, members, evidence))

    def iter_sources(self) -> Iterator[Source]:
        """Yield each project's evidence, and check that it was exactly one export of the manifest's period."""
        for name, manifest, members, evidence_by_project in self._archives:
            for project_id, evidence in evidence_by_project.items():
                member_name = get_evidence_name(project_id)
                location, self._current_export_id = f"{name}/{member_name}", evidence.export_id
                self._current_headers = []
                with members[member_name].open() as stream:
                    yield from track_source(Source(location, members[member_name].size, stream), self._progress)
                if self._current_headers != [(get_log_name(project_id), manifest.start, manifest.end, evidence.sink)]:
                    cause = (
                        "must be exactly one export, of the project, the period and the sink that the manifest names"
                    )
                    self._report.add_problem(Problem("other_period", cause, location))
        self._current_export_id = None

    def record_documents(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Yield `documents`, and store what the check of the CSV needs."""
        for document in documents:
            if self._archives and isinstance(document.value, dict):
                if document.value.get("spec") != PERIOD_SPEC:
                    self._store.add_events(document)
                elif self._current_export_id is not None:
                    self._add_period_record(self._current_export_id, document)
            yield document

    def _add_period_record(self, export_id: int, document: Document) -> None:
        try:
            record = parse_period_record(document.raw)
        except (ValueError, *PARSE_ERRORS):
            return  # The checks of the evidence report it.
        if not isinstance(record, PeriodHeader):
            self._store.add_record(export_id, record)
        elif len(self._current_headers) < 2:
            self._current_headers.append((record.log, record.start, record.end, record.sink))

    def check_csvs(self) -> None:
        """Call this after the evidence was verified."""
        is_evidence_valid = not self._report.problem_count
        for archive in self._archives:
            if is_evidence_valid:
                self._check_csv(archive)
            else:
                self._report.record_unchecked(f"{archive.name}/{CSV_NAME}, because the evidence is not verified.")

    def _check_csv(self, archive: _Archive) -> None:
        manifest, member, location = archive.manifest, archive.members[CSV_NAME], f"{archive.name}/{CSV_NAME}"
        period = range(from_iso(manifest.start), from_iso(manifest.end))
        checker = CsvChecker(self._store, self._report, location, period, manifest.filters, archive.evidence_by_project)
        with member.open() as stream:
            for source in track_source(Source(location, member.size, stream), self._progress, "Comparing rows"):
                checker.check_rows(iter_csv_rows(source.stream))
        log_names = {key.log for key in self._keys}
        project_ids = list(archive.evidence_by_project)
        checked_archive = CheckedArchive(
            where=archive.name,
            start=manifest.start,
            end=manifest.end,
            time_zone=manifest.time_zone,
            filters=manifest.filters,
            authenticated_projects=[name for name in project_ids if get_log_name(name) in log_names],
            unauthenticated_projects=[name for name in project_ids if get_log_name(name) not in log_names],
            rows=checker.counts,
        )
        self._report.archives.append(checked_archive)
        for description in checked_archive.iter_unchecked_descriptions():
            self._report.record_unchecked(description)

    def close(self) -> None:
        self._exit_stack.close()
