"""Writes an audit archive: each project's period export, the CSV, the report, and last their signed manifest."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from sayso.domain.access import User
from sayso.domain.project import Project
from sayso.evidence.audit_manifest import (
    AUDIT_SPEC,
    CSV_NAME,
    MANIFEST_NAME,
    REPORT_NAME,
    AuditedProject,
    AuditManifest,
    get_evidence_name,
)
from sayso.evidence.decision_rows import encode_header
from sayso.protocol.errors import RateLimitedError
from sayso.protocol.periods import ResolvedPeriod
from sayso.protocol.times import SECOND, to_iso
from sayso.services.core.context import Context
from sayso.services.evidence import period_export, signed_log
from sayso.services.evidence.audit_omissions import iter_summarized_chunks
from sayso.services.evidence.audit_query import AuditQuery, AuditSelection
from sayso.services.evidence.audit_report import render_report
from sayso.services.evidence.audit_scan import ProjectScan
from sayso.services.evidence.audit_summary import AuditSummary
from sayso.services.evidence.period_export import PeriodExport
from sayso.services.evidence.zip_stream import ZipStream

MAX_CONCURRENT_EXPORTS = 4
MAX_CONCURRENT_EXPORTS_PER_USER = 2
_RETRY_AFTER_SECONDS = 30

# By user id. The limits are for each process, because they protect its CPU time and memory.
_export_counts: Counter[str] = Counter()


@dataclass(frozen=True)
class AuditArchive:
    """The caller must close `chunks`, which holds one of the process's export slots until then."""

    filename: str
    chunks: AsyncGenerator[bytes]


async def open_archive(ctx: Context, user: User, query: AuditQuery) -> AuditArchive:
    """Raise any error of the request, including RateLimitedError, before the first byte is streamed."""
    selection = await ctx.db.read(lambda tx: query.resolve_selection(tx, user))
    filename = _build_filename(selection.period)

    async def iter_chunks() -> AsyncGenerator[bytes]:
        with _hold_export_slot(user.id):
            period = ResolvedPeriod(selection.start, selection.end, selection.period.zone)
            exports = [
                (project, await period_export.prepare_export(ctx.db, ctx.outbound, user, project, period))
                for project in selection.projects
            ]
            yield b""
            async with aclosing(_ArchiveWriter(ctx, user, selection, exports).iter_chunks(filename)) as chunks:
                async for chunk in chunks:
                    yield chunk

    archive = AuditArchive(filename, iter_chunks())
    await anext(archive.chunks)
    return archive


@contextmanager
def _hold_export_slot(user_id: str) -> Iterator[None]:
    if _export_counts[user_id] >= MAX_CONCURRENT_EXPORTS_PER_USER:
        message = (
            f"You are already downloading {MAX_CONCURRENT_EXPORTS_PER_USER} archives. Retry when one has finished."
        )
        raise RateLimitedError(message, _RETRY_AFTER_SECONDS)
    if _export_counts.total() >= MAX_CONCURRENT_EXPORTS:
        message = (
            f"The server is writing {MAX_CONCURRENT_EXPORTS} archives. Retry after {_RETRY_AFTER_SECONDS} seconds."
        )
        raise RateLimitedError(message, _RETRY_AFTER_SECONDS)
    _export_counts[user_id] += 1
    try:
        yield
    finally:
        _export_counts.subtract([user_id])
        if not _export_counts[user_id]:
            del _export_counts[user_id]


def _build_filename(period: ResolvedPeriod) -> str:
    """Name the period's first and last day, in its time zone."""
    days = [
        datetime.fromtimestamp(timestamp // SECOND, period.zone).date().isoformat()
        for timestamp in (period.start, None if period.end is None else period.end - 1)
        if timestamp is not None
    ]
    return f"sayso-audit-{'to-' if period.start is None else ''}{'-to-'.join(days)}.zip"


class _ArchiveWriter:
    def __init__(
        self, ctx: Context, user: User, selection: AuditSelection, exports: list[tuple[Project, PeriodExport]]
    ) -> None:
        self._db, self._selection, self._exports = ctx.db, selection, exports
        self._has_authority = ctx.settings.timestamp_url is not None
        self._summary = AuditSummary()
        self._zip_stream = ZipStream(datetime.fromtimestamp(selection.now // SECOND, selection.period.zone))
        self._manifest = AuditManifest(
            AUDIT_SPEC,
            start=to_iso(selection.start),
            end=to_iso(selection.end),
            time_zone=str(selection.period.zone),
            created_at=to_iso(selection.now),
            created_by=user.decider.display,
            projects=[
                AuditedProject(project.id, project.config.name, export.header.verifier_key, export.header.sink)
                for project, export in exports
            ],
            filters=selection.filters,
            members={},
        )

    async def iter_chunks(self, filename: str) -> AsyncGenerator[bytes]:
        with self._zip_stream as zip_stream:
            async for name, content in self._iter_members(filename):
                async with aclosing(zip_stream.write_member(name, content)) as chunks:
                    async for chunk in chunks:
                        yield chunk
            yield zip_stream.finish()

    async def _iter_members(self, filename: str) -> AsyncIterator[tuple[str, bytes | AsyncIterator[bytes]]]:
        """Each member is built from those before it, so it must be written before the next is requested."""
        for project, export in self._exports:
            yield get_evidence_name(project.id), iter_summarized_chunks(export, project.id, self._summary)
        yield CSV_NAME, self._iter_csv_chunks()
        period = self._selection.period
        yield (
            REPORT_NAME,
            await asyncio.to_thread(
                render_report, self._manifest, period, self._summary, filename, has_authority=self._has_authority
            ),
        )
        signers = [signed_log.create_signer(self._db, project.id) for project, _ in self._exports]
        yield MANIFEST_NAME, replace(self._manifest, members=dict(self._zip_stream.members)).sign(signers).encode()

    async def _iter_csv_chunks(self) -> AsyncIterator[bytes]:
        yield encode_header()
        selection = self._selection
        for project, export in self._exports:
            indexes = range(export.header.first_index, export.header.end_index)
            scan = ProjectScan(
                project, indexes, selection.start, selection.end, selection.filters, export.is_for_reader
            )
            async for lines in scan.iter_csv_lines(self._db, self._summary):
                yield lines
            await scan.add_configuration_changes(self._db, self._summary)
