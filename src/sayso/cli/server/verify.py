"""`sayso verify`."""

import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.options import JsonOption
from sayso.cli.progress import create_progress

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

    from sayso.evidence.checkpoints import VerifierKey
    from sayso.verify.documents import Source


def verify_paths(
    paths: Annotated[
        list[str], typer.Argument(help="Audit archives, files, directories, s3://bucket/prefix, or - for stdin.")
    ],
    key: Annotated[list[str] | None, typer.Option(help="A log's verifier key, or a file that contains it.")] = None,
    checkpoint: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A saved checkpoint that the log must contain.")
    ] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Allow omitted approvals, except in a period export. Proves no period.")
    ] = False,
    allow_unlogged: Annotated[
        bool, typer.Option("--allow-unlogged", help="Count and skip events after the checkpoint or with no key.")
    ] = False,
    timestamp_root: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The root certificate of the timestamp authority.")
    ] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="For S3. Default: AWS_ENDPOINT_URL.")] = None,
    region: Annotated[str | None, typer.Option(help="For S3. Default: AWS_REGION.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Verify evidence offline. Exit codes: 0 verified as the verdict states, 1 failed, 2 no readable evidence."""
    from sayso.verify import verify_evidence
    from sayso.verify.archives import ArchiveVerifier
    from sayso.verify.log_checks import VerificationOptions
    from sayso.verify.report import Report
    from sayso.verify.sources import is_archive_path, iter_local_sources

    if checkpoint and not key:
        raise typer.BadParameter("a checkpoint proves nothing without --key", param_hint="--checkpoint")
    if timestamp_root and not key:
        raise typer.BadParameter("a timestamp proves nothing without --key", param_hint="--timestamp-root")
    roots = [root for path in timestamp_root or () for root in _read_roots(path)]
    keys = [_read_key(key_or_path) for key_or_path in key or ()]
    checkpoints = [_read_checkpoint(path) for path in checkpoint or ()]
    report = Report()
    archive_paths = list(filter(is_archive_path, paths))

    def iter_sources() -> Iterator["Source"]:
        yield from archives.iter_sources()
        for path in paths:
            if path.lower().startswith("s3://"):
                from sayso.verify.s3_sources import iter_s3_sources

                yield from iter_s3_sources(path, endpoint, region, report, progress)
            elif path not in archive_paths:
                yield from iter_local_sources(path, report, progress)
        progress.add_task("Checking", total=None)

    with create_progress() as progress, closing(ArchiveVerifier(report, keys, progress)) as archives:
        if archives.open_archives(archive_paths):
            options = VerificationOptions(partial, allow_unlogged, timestamp_roots=roots)
            verify_evidence(iter_sources(), report, keys, checkpoints, options, archives.record_documents)
            archives.check_csvs()
    sys.stdout.writelines(report.iter_json() if as_json else report.iter_text())
    raise typer.Exit(report.exit_code)


def _read_key(key_or_path: str) -> "VerifierKey":
    from sayso.evidence.checkpoints import VerifierKey

    subject = key_or_path[:200]
    try:
        if Path(key_or_path).exists():
            return VerifierKey.parse(Path(key_or_path).read_text("utf-8-sig"))
        subject += " is not an existing file, and"
        return VerifierKey.parse(key_or_path)
    except (OSError, ValueError) as error:
        raise typer.BadParameter(f"{subject} {error}", param_hint="--key") from None


def _read_roots(path: Path) -> list["Certificate"]:
    from sayso.evidence.timestamps import load_roots

    try:
        return load_roots(path)
    except ValueError as error:
        raise typer.BadParameter(f"{path} {error}", param_hint="--timestamp-root") from None


def _read_checkpoint(path: Path) -> tuple[str, str]:
    from sayso.evidence.checkpoints import parse_log_name

    try:
        note = path.read_text("utf-8-sig")
        parse_log_name(note)
    except (OSError, ValueError) as error:
        raise typer.BadParameter(f"{path}: {error}", param_hint="--checkpoint") from None
    return str(path), note
