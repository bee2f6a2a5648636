"""Loads a page of a period's range, and decides for each entry whether to disclose its event or why to omit it."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from sayso.domain.project import Project
from sayso.evidence import merkle
from sayso.evidence.chain import read_event
from sayso.evidence.log_record import Entry, Inclusion
from sayso.evidence.period_records import OmissionReason
from sayso.outbound.client import OutboundHttpClient
from sayso.protocol.exact_json import loads
from sayso.protocol.times import from_iso
from sayso.services.evidence import exporting
from sayso.services.evidence.period_bounds import PeriodBounds
from sayso.sinks import get_project_sink
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import approvals, configuration_events, log_ranges, logs, timed_checkpoints
from sayso.store.queries.exports import StoredEvent
from sayso.store.queries.timed_checkpoints import StoredCheckpoint


class PageItem(NamedTuple):
    position: int  # The entry's log index or, with `proof`, that of the entry in the range that needs it.
    entry: Entry
    content: bytes | OmissionReason
    proof: Inclusion | None = None  # Set if the entry is outside the range.


class Page(NamedTuple):
    end_index: int
    items: list[PageItem]
    checkpoints: list[StoredCheckpoint]


@dataclass(frozen=True)
class _Chain:
    last_disclosed_seq: int  # Of its last event in the period, or 0.
    is_erased: bool
    is_withheld: bool


class _PendingEvent(NamedTuple):
    position: int
    event: StoredEvent
    chain: _Chain
    proof: Inclusion | None = None


class PageLoader:
    """Its memory use is one page, and the names of the configuration subjects that it has exported."""

    def __init__(
        self, db: Database, outbound: OutboundHttpClient, project: Project, bounds: PeriodBounds, *, is_reader: bool
    ) -> None:
        self._db, self._outbound, self._project, self._bounds = db, outbound, project, bounds
        self.is_reader = is_reader
        self._cutoffs = exporting.get_erasure_cutoffs(project)
        self._uri_prefix = exporting.get_readable_prefix(project)
        self._exported_subjects: set[str] = set()

    async def load_page(self, start: int) -> Page:
        page, pending, subjects = await self._db.read(lambda tx: self._read_page(tx, start))
        self._exported_subjects |= subjects
        readable = [item for item in pending if not item.chain.is_erased]
        bodies = await exporting.load_bodies(self._outbound, self._project, [item.event for item in readable])
        pairs = [*zip(readable, bodies, strict=True), *((item, None) for item in pending if item.chain.is_erased)]

        def build_items() -> list[PageItem]:
            return [
                PageItem(item.position, item.event.entry, self._classify(item, body), item.proof)
                for item, body in pairs
            ]

        items = page.items + await asyncio.to_thread(build_items)
        return page._replace(items=sorted(items, key=lambda item: (item.position, item.proof is None, item.entry.seq)))

    async def probe_sink(self) -> None:
        """Read one of the first page's events from the sink. Raise UnavailableError if the sink cannot be read."""
        project_id, header = self._project.id, self._bounds.header
        if not self._uri_prefix or header.first_index == header.end_index:
            return

        def list_first_events(tx: Transaction) -> list[StoredEvent]:
            end = log_ranges.find_page_end(tx, project_id, header.first_index, header.end_index)
            return log_ranges.list_events(tx, project_id, header.first_index, end)

        await exporting.probe_sink(self._outbound, self._project, await self._db.read(list_first_events))

    def _read_page(self, tx: Transaction, start: int) -> tuple[Page, list[_PendingEvent], set[str]]:
        """Return the page with only its configuration events, its other events, and the subjects that it adds."""
        project_id, bounds, tree = self._project.id, self._bounds, logs.Tree(tx, self._project.id)
        end = log_ranges.find_page_end(tx, project_id, start, bounds.header.end_index)

        def build_proof(index: int, entry: Entry) -> Inclusion:
            return Inclusion(index, entry, merkle.build_inclusion_proof(tree.hash_subtree, index, bounds.head_size))

        chains: dict[str, _Chain] = {}
        first_positions: dict[str, int] = {}  # Of the disclosed chains whose first entry in the range is in this page.
        pending = []
        for approval_id, events in log_ranges.list_chains(tx, project_id, start, end).items():
            logged = [(index, event) for event in events if (index := event.log_index) is not None]
            in_range = [(index, event) for index, event in logged if bounds.contains_index(index)]
            chain = chains[approval_id] = self._describe_chain(tx, events, [event for _, event in in_range])
            position = min(index for index, _ in in_range)
            if not chain.last_disclosed_seq or position < start:
                continue
            first_positions[approval_id] = position
            pending += [
                _PendingEvent(
                    position,
                    replace(event, body=log_ranges.get_body(tx, event)),
                    chain,
                    build_proof(index, event.entry),
                )
                for index, event in logged
                if event.seq < chain.last_disclosed_seq
                and index < bounds.head_size
                and not bounds.contains_index(index)
            ]
        pending += [
            _PendingEvent(event.log_index, event, chains[event.approval_id])
            for event in log_ranges.list_events(tx, project_id, start, end)
            if event.log_index is not None
        ]
        subjects = {
            subject: first_positions[approval_id]
            for approval_id, subject in log_ranges.list_subjects(tx, project_id, start, end)
            if approval_id in first_positions and subject not in self._exported_subjects
        }
        items = [
            PageItem(position, event.entry, event.body, build_proof(event.log_index, event.entry))
            for subject, position in subjects.items()
            for event in log_ranges.list_subject_events(tx, project_id, subject, bounds.head_size)
            if not bounds.contains_index(event.log_index)
        ]
        items += [
            PageItem(event.log_index, event.entry, event.body)
            for event in configuration_events.list_next_events(tx, project_id, start, end)
        ]
        return Page(end, items, timed_checkpoints.list_checkpoints(tx, project_id, start, end)), pending, set(subjects)

    def _describe_chain(self, tx: Transaction, events: list[StoredEvent], in_range: list[StoredEvent]) -> _Chain:
        last_seq = max((event.seq for event in in_range if self._bounds.contains_time(event.occurred_at)), default=0)
        is_erased = all(event.can_be_declared_erased(self._cutoffs) for event in events)
        return _Chain(last_seq, is_erased, self.is_reader and not is_erased and self._may_hold_secret(tx, events[0]))

    def _may_hold_secret(self, tx: Transaction, event: StoredEvent) -> bool:
        result = approvals.get_approval(tx, event.approval_id)
        return result is None or exporting.may_hold_secret(self._project, result.approval)

    def _classify(self, item: _PendingEvent, body: bytes | None) -> bytes | OmissionReason:
        """Return the line to disclose, or the reason to omit the event."""
        event, chain = item.event, item.chain
        is_selected = event.seq <= chain.last_disclosed_seq
        if not (body and body.strip()):
            if chain.is_erased:
                return "erased"
            if self._must_be_in_database(event):
                return "missing"
            # Only an unsigned column has this event's time, so it is trusted no further than the checkpoints allow.
            if not is_selected and item.position not in self._bounds.inner_indexes:
                return "outside"
            return "missing" if event.is_under_prefix(self._uri_prefix) else "external"
        if chain.is_withheld or not is_selected:
            if (occurred_at := _read_verified_time(event.entry, body)) is None:
                return "missing"
            if not (is_selected or self._bounds.contains_time(occurred_at)):
                return "outside"
        # In JSON, a line break can only be whitespace.
        return "withheld" if chain.is_withheld else body.replace(b"\n", b" ").replace(b"\r", b" ").strip()

    def _must_be_in_database(self, event: StoredEvent) -> bool:
        has_current_sink = (event.log_index or 0) > self._bounds.last_sink_change_index
        return has_current_sink and not event.is_erased and get_project_sink(self._project).keeps_events_in_database


def _read_verified_time(entry: Entry, body: bytes) -> int | None:
    """Return the `occurred_at` in `body`, or None unless `body` is the event of `entry`."""
    try:
        _, link = read_event(loads(body), body)
        is_intact = link.error_kind is None and Entry(link.content_sha256, link.approval_id, link.seq) == entry
        return from_iso(link.occurred_at) if is_intact else None
    except (ValueError, RecursionError):
        return None
