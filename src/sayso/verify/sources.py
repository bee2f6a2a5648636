"""Expand command-line paths into evidence files."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rich.progress import Progress

from sayso.evidence.audit_manifest import AUDIT_SPEC, MANIFEST_NAME
from sayso.verify.documents import Source
from sayso.verify.report import Problem, Report
from sayso.verify.zip_reader import LOCAL_HEADER_SIGNATURE

NO_EVIDENCE_MESSAGE = "contains no .json or .jsonl file"
_PREFIX_BYTES = 64


def is_evidence_name(relative_path: str) -> bool:
    return relative_path.lower().endswith((".json", ".jsonl")) and not any(
        part[:1] == "." for part in relative_path.split("/")
    )


def is_archive_path(path: str) -> bool:
    """Whether `path` is a ZIP file, by its name or its content, or a directory with an audit archive's manifest."""
    if path == "-" or path.lower().startswith("s3://"):
        return False
    with suppress(OSError):
        if Path(path).is_file():
            return path.lower().endswith(".zip") or _read_prefix(Path(path)).startswith(LOCAL_HEADER_SIGNATURE)
    return _is_manifest(Path(path, MANIFEST_NAME))


def _is_manifest(path: Path) -> bool:
    with suppress(OSError):
        return path.name == MANIFEST_NAME and path.is_file() and AUDIT_SPEC.encode() in _read_prefix(path)
    return False


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_PREFIX_BYTES)


def iter_local_sources(path: str, report: Report, progress: Progress) -> Iterator[Source]:
    if path == "-":
        yield from _reject_archive_stream(Source("standard input", 0, sys.stdin.buffer), report, progress)
    elif Path(path).is_dir():
        files = list(_walk_directory(path, report))
        if not files:
            report.add_problem(Problem("unreadable", NO_EVIDENCE_MESSAGE, format_path(path)))
        for file in progress.track(files, description="Files"):
            yield from _open_source(file, report)
    else:
        for source in _open_source(path, report):
            yield from _reject_archive_stream(source, report, progress)


def track_source(source: Source, progress: Progress, description: str = "Reading") -> Iterator[Source]:
    """Yield `source` once, with a progress bar while it is read. That of a pipe, whose size is 0, has no total."""
    task_id = progress.add_task(description, total=source.size or None)
    if source.size and not progress.disable:
        source = source._replace(stream=progress.wrap_file(source.stream, task_id=task_id))  # type: ignore[arg-type]
    yield source
    progress.remove_task(task_id)


def _reject_archive_stream(source: Source, report: Report, progress: Progress) -> Iterator[Source]:
    if isinstance(source.stream, io.BufferedReader) and source.stream.peek().startswith(LOCAL_HEADER_SIGNATURE):
        report.add_problem(Problem("unreadable", "is a ZIP stream; save it as a file and pass its path", source.name))
    else:
        yield from track_source(source, progress)


def report_skipped_files(report: Report, count: int, location: str) -> None:
    report.record_skipped("files", count, f"Dot-paths, and files that are not .json or .jsonl, in {location}")


def _walk_directory(directory: str, report: Report) -> Iterator[str]:
    visited_directories = set()  # Symbolic links can form a cycle.
    skipped_count = 0
    for parent, directories, names in os.walk(
        directory, onerror=lambda error: _report_os_error(error, report), followlinks=True
    ):
        visited_directories.add(Path(parent).resolve())
        evidence_names = sorted(filter(is_evidence_name, names))
        archive_names = [name for name in names if name.startswith("sayso-audit") and name.lower().endswith(".zip")]
        for name in sorted(archive_names):
            report.record_unchecked(f"The archive {format_path(f'{parent}/{name}')}: pass its own path.")
        skipped_count += len(names) - len(evidence_names) + sum(name[0] == "." for name in directories)
        directories[:] = sorted(
            name for name in directories if name[0] != "." and Path(parent, name).resolve() not in visited_directories
        )
        yield from (f"{parent.rstrip('/')}/{name}" for name in evidence_names)
    report_skipped_files(report, skipped_count, format_path(directory))


def _open_source(path: str, report: Report) -> Iterator[Source]:
    if path.endswith(MANIFEST_NAME) and _is_manifest(Path(path)):
        cause = f"belongs to an unzipped audit archive; pass only its directory, {format_path(str(Path(path).parent))}"
        report.add_problem(Problem("invalid_archive", cause, format_path(path)))
        return
    try:
        with Path(path).open("rb") as stream:
            yield Source(format_path(path), os.fstat(stream.fileno()).st_size, stream)
    except OSError as error:
        _report_os_error(error, report)


def _report_os_error(error: OSError, report: Report) -> None:
    report.add_problem(Problem("unreadable", f"cannot be read ({error.strerror})", format_path(error.filename)))


def format_path(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
