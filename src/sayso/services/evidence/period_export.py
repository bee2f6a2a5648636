"""Exports one period of a project's log with the proof that it is complete. `period_records` has the format."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import groupby

from msgspec.structs import replace

from sayso.domain import access
from sayso.domain.access import User
from sayso.domain.project import Project
from sayso.evidence.checkpoints import Signer
from sayso.evidence.log_record import Entry
from sayso.evidence.period_records import (
    PERIOD_SPEC,
    CheckpointRecord,
    ContextRecord,
    EntriesRecord,
    LineDigest,
    OmissionReason,
    OmissionRecord,
    PeriodHeader,
    PeriodTrailer,
)
from sayso.outbound.client import OutboundHttpClient
from sayso.protocol.exact_json import dumps
from sayso.protocol.periods import PeriodParameters, ResolvedPeriod
from sayso.services.core import authorization
from sayso.services.evidence import exporting, period_bounds, signed_log
from sayso.services.evidence.period_pages import Page, PageItem, PageLoader
from sayso.sinks import get_project_sink
from sayso.store.engine.database import Database


class EventsQuery(PeriodParameters, exporting.ProofQuery):
    pass


class PeriodExport:
    """An export that has been checked and signed, and whose events are read as it is iterated, once."""

    def __init__(self, header: PeriodHeader, loader: PageLoader, signer: Signer) -> None:
        self.header, self._loader, self._signer = header, loader, signer
        self.is_for_reader = loader.is_reader
        self.entry_count = header.end_index - header.first_index  # The total of a progress bar.
        self.omission_counts: dict[OmissionReason, int] = defaultdict(int)  # Of the pages yielded so far.

    async def iter_chunks(self, report_progress: Callable[[int], object] | None = None) -> AsyncIterator[bytes]:
        """Yield whole lines. `report_progress` gets the number of the range's entries that each chunk adds."""
        digest = LineDigest()

        def encode_lines(lines: list[bytes]) -> bytes:
            for line in lines:
                digest.add_line(line)
            return b"\n".join([*lines, b""])

        yield encode_lines([dumps(self.header)])
        start = self.header.first_index
        while start < self.header.end_index:
            page = await self._loader.load_page(start)
            yield encode_lines(list(self._iter_page_lines(page)))
            if report_progress:
                report_progress(page.end_index - start)
            start = page.end_index
        trailer = PeriodTrailer(PERIOD_SPEC, digest.line_count, digest.compute_sha256())
        yield dumps(replace(trailer, signature=self._signer.sign_message(trailer.build_message(self.header)))) + b"\n"

    def _iter_page_lines(self, page: Page) -> Iterator[bytes]:
        """Yield one batch up to each of the page's checkpoints, and one for the rest."""
        offset = 0
        for checkpoint in page.checkpoints:
            next_offset = bisect_left(page.items, checkpoint.size, key=lambda item: item.position)
            yield from self._iter_batch_lines(page.items[offset:next_offset])
            yield dumps(CheckpointRecord(PERIOD_SPEC, period_bounds.serialize_checkpoint(checkpoint)))
            offset = next_offset
        yield from self._iter_batch_lines(page.items[offset:])

    def _iter_batch_lines(self, items: list[PageItem]) -> Iterator[bytes]:
        # A row that was deleted from the database splits the entries, and the verifier reports the gap.
        range_items = enumerate(item for item in items if item.proof is None)
        for _, pairs in groupby(range_items, key=lambda pair: pair[1].position - pair[0]):
            run = [item for _, item in pairs]
            yield dumps(EntriesRecord(PERIOD_SPEC, run[0].position, [item.entry for item in run]))
        if proofs := [item.proof for item in items if item.proof]:
            yield dumps(ContextRecord(PERIOD_SPEC, proofs))
        omitted: dict[OmissionReason, list[Entry]] = defaultdict(list)
        for item in items:
            if not isinstance(item.content, bytes):
                omitted[item.content].append(item.entry)
        for reason, entries in omitted.items():
            self.omission_counts[reason] += len(entries)
            record = OmissionRecord(PERIOD_SPEC, reason, entries)
            yield dumps(replace(record, signature=self._signer.sign_message(record.build_message(self.header))))
        yield from (item.content for item in items if isinstance(item.content, bytes))


async def _is_reader(db: Database, caller: User | None, project: Project) -> bool:
    if caller is None:
        return False
    _, role = await db.read(lambda tx: authorization.get_visible_project(tx, caller, project.id))
    return not access.can_decide(role)


async def prepare_export(
    db: Database,
    outbound: OutboundHttpClient,
    caller: User | None,
    project: Project,
    period: ResolvedPeriod,
    since: int | None = None,
) -> PeriodExport:
    """`caller` is None for an operator. `since` is an older checkpoint's size, to prove that the log only grew."""
    is_reader = await _is_reader(db, caller, project)
    bounds = await period_bounds.find_bounds(db, project.id, get_project_sink(project).name, period, since)
    loader = PageLoader(db, outbound, project, bounds, is_reader=is_reader)
    # After the first byte, an outage can only abort the download, and a browser shows no cause for that.
    await loader.probe_sink()
    return PeriodExport(bounds.header, loader, signed_log.create_signer(db, project.id))


async def export_events(
    db: Database, outbound: OutboundHttpClient, caller: User | None, project: Project, query: EventsQuery
) -> PeriodExport | AsyncIterator[bytes]:
    """Without parameters, return the whole history as `sayso.log.v1`, if that format can account for every entry."""
    period = query.resolve_period(await db.read(lambda tx: tx.now))
    is_unbounded = period.start is None and period.end is None and query.since is None
    if is_unbounded and await exporting.can_export_history(
        db, project, is_reader=await _is_reader(db, caller, project)
    ):
        return await exporting.export_history(db, outbound, project)
    return await prepare_export(db, outbound, caller, project, period, query.since)
