"""`sayso export`: reads the database directly, before or while the server runs."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.options import DataOption
from sayso.cli.output_file import open_output
from sayso.cli.progress import create_progress
from sayso.cli.server.database import run_with_database
from sayso.protocol.times import get_time_ms

if TYPE_CHECKING:
    from sayso.domain.project import Project
    from sayso.outbound.client import OutboundHttpClient
    from sayso.services.evidence.period_export import PeriodExport
    from sayso.store.engine.database import Database

app = typer.Typer(help="Export evidence, proofs and decisions.", no_args_is_help=True)

ProjectIdArgument = Annotated[str, typer.Argument(metavar="PROJECT_ID")]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")]
StartOption = Annotated[str, typer.Option("--from", metavar="DATE", help="First day or month, or a time.")]
EndOption = Annotated[
    str, typer.Option("--to", metavar="DATE", help="Last day or month, or a time, which is excluded.")
]
PeriodOption = Annotated[
    str, typer.Option(metavar="DATE", help="Both bounds, such as 'December 2026' or 'last month'.")
]
TimeZoneOption = Annotated[str, typer.Option(metavar="ZONE", help="The IANA time zone of the dates. Default: UTC.")]
SinceOption = Annotated[int | None, typer.Option(min=0, help="An older checkpoint's size, to prove consistency.")]

_Content = bytes | AsyncIterator[bytes]


@app.command()
def events(
    project_id: ProjectIdArgument,
    start: StartOption = "",
    end: EndOption = "",
    period: PeriodOption = "",
    time_zone: TimeZoneOption = "",
    since: SinceOption = None,
    output: OutputOption = None,
    data_directory: DataOption = None,
) -> None:
    """Export the events of a period as JSON Lines, with the proof that none is missing. Default: all events."""
    from sayso.services.evidence.period_export import EventsQuery, PeriodExport, export_events

    query = EventsQuery.parse({"from": start, "to": end, "period": period, "timeZone": time_zone, "since": since})

    async def build_content(db: "Database", outbound: "OutboundHttpClient") -> _Content:
        export = await export_events(db, outbound, None, await _get_project(db, project_id), query)
        if isinstance(export, PeriodExport):
            return _iter_with_progress(export, output)
        return _iter_with_byte_count(export, output)

    _run_export(data_directory, output, build_content)


async def _iter_with_byte_count(chunks: AsyncIterator[bytes], output: Path | None) -> AsyncIterator[bytes]:
    """Show the progress of an export whose size is not known in advance."""
    with create_progress(writes_to_stdout=output is None) as progress:
        task_id, byte_count = progress.add_task("Exporting", total=None), 0
        async for chunk in chunks:
            yield chunk
            byte_count += len(chunk)
            progress.update(task_id, description=f"Exporting: {byte_count / 1e6:,.1f} MB")


async def _iter_with_progress(export: "PeriodExport", output: Path | None) -> AsyncIterator[bytes]:
    with create_progress(writes_to_stdout=output is None) as progress:
        task_id = progress.add_task("Exporting", total=export.entry_count)
        async for chunk in export.iter_chunks(partial(progress.advance, task_id)):
            yield chunk
    if event_count := export.omission_counts["external"]:
        message = f"Events that cannot be read back: {event_count}. Verify this export with the files of their sink."
        if export.header.sink == "none":
            message = f"Events that were not stored: {event_count}. With the sink none, only the log can be verified."
        print(f"sayso: {message}", file=sys.stderr)
    if event_count := export.omission_counts["missing"]:
        print(f"sayso: Events that are lost or altered: {event_count}. This export will not verify.", file=sys.stderr)


@app.command()
def decisions(
    project_id: ProjectIdArgument,
    start: StartOption = "",
    end: EndOption = "",
    period: PeriodOption = "",
    time_zone: TimeZoneOption = "",
    output: OutputOption = None,
    data_directory: DataOption = None,
) -> None:
    """Export the decisions that were made in a period as CSV. Default: all decisions."""
    from sayso.protocol.periods import PeriodParameters
    from sayso.services.evidence import decisions_csv

    query = PeriodParameters.parse({"from": start, "to": end, "period": period, "timeZone": time_zone})
    resolved_period = query.resolve_period(get_time_ms())

    async def build_content(db: "Database", _: "OutboundHttpClient") -> _Content:
        chunks = decisions_csv.stream_csv(db, (await _get_project(db, project_id)).id, resolved_period)
        return _iter_with_byte_count(chunks, output)

    _run_export(data_directory, output, build_content)


@app.command()
def bundle(
    approval_id: str,
    since: SinceOption = None,
    output: OutputOption = None,
    data_directory: DataOption = None,
) -> None:
    """Export one approval's events, their proofs and the checkpoint."""
    from sayso.protocol.exact_json import dumps
    from sayso.services.evidence import exporting

    async def build_content(db: "Database", outbound: "OutboundHttpClient") -> _Content:
        record = await exporting.export_bundle(db, outbound, None, approval_id.strip().lower(), since)
        if record.erasure:
            print("sayso: This approval was erased. The bundle has a signed statement and no events.", file=sys.stderr)
        elif len(record.events) < len(record.proofs):
            print("sayso: The sink cannot be read back. Verify these proofs with its events.", file=sys.stderr)
        return dumps(record) + b"\n"

    _run_export(data_directory, output, build_content)


@app.command()
def log(project_id: ProjectIdArgument, output: OutputOption = None, data_directory: DataOption = None) -> None:
    """Export the checkpoint and every log entry, to verify events that are stored elsewhere."""
    from sayso.services.evidence.exporting import export_log

    async def build_content(db: "Database", _: "OutboundHttpClient") -> _Content:
        return _iter_with_byte_count(await export_log(db, await _get_project(db, project_id)), output)

    _run_export(data_directory, output, build_content)


@app.command()
def checkpoint(project_id: ProjectIdArgument, output: OutputOption = None, data_directory: DataOption = None) -> None:
    """Export a signed checkpoint of every event so far. Store it where the operator cannot change it."""
    from sayso.services.evidence import exporting

    async def build_content(db: "Database", _: "OutboundHttpClient") -> _Content:
        return ((await exporting.get_checkpoint(db, await _get_project(db, project_id))).checkpoint or "").encode()

    _run_export(data_directory, output, build_content)


@app.command()
def key(project_id: ProjectIdArgument, output: OutputOption = None, data_directory: DataOption = None) -> None:
    """Export the public key that verifies the project's checkpoints."""
    from sayso.services.evidence.signed_log import get_verifier_key

    async def build_content(db: "Database", _: "OutboundHttpClient") -> _Content:
        return f"{await get_verifier_key(db, (await _get_project(db, project_id)).id)}\n".encode()

    _run_export(data_directory, output, build_content)


async def _get_project(db: "Database", project_id: str) -> "Project":
    from sayso.services.evidence.exporting import get_exportable_project

    return await get_exportable_project(db, None, project_id.strip().lower())


def _run_export(
    data_directory: Path | None,
    output: Path | None,
    build_content: Callable[["Database", "OutboundHttpClient"], Awaitable[_Content]],
) -> None:
    from sayso.services.core.context import create_outbound_client
    from sayso.settings import Settings

    settings = Settings.load(data=data_directory)

    async def write_content(db: "Database") -> None:
        async with aclosing(create_outbound_client(settings)) as outbound:
            content = await build_content(db, outbound)
            with open_output(output) as stream:
                if isinstance(content, bytes):
                    stream.write(content)
                else:
                    async for chunk in content:
                        stream.write(chunk)

    run_with_database(data_directory, write_content)
