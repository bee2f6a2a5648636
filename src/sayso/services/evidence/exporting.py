"""Exports evidence. Invalid requests are rejected before the first byte is streamed.

Only users can export, not project keys, because evidence shows a decision before it is released to the origin.
"""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

import msgspec
import structlog
from pydantic import Field

from sayso.domain import access
from sayso.domain.access import User
from sayso.domain.approval import Approval
from sayso.domain.project import Project
from sayso.domain.redaction import has_secrets
from sayso.evidence.log_record import LOG_SPEC, Erasure, LogRecord
from sayso.outbound.client import OutboundHttpClient
from sayso.protocol.errors import ForbiddenError, NotFoundError, UnavailableError
from sayso.protocol.exact_json import dumps, try_decode
from sayso.protocol.ids import is_id
from sayso.protocol.models import Query
from sayso.protocol.times import DAY, get_time_ms
from sayso.services.core import authorization
from sayso.services.evidence import signed_log, timestamp_proofs
from sayso.sinks import get_project_sink, get_sink_settings
from sayso.sinks.base import SinkError
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import configuration_events, exports, projects
from sayso.store.queries.exports import ErasureCutoffs, StoredEvent

log = structlog.get_logger()


class _EventOwner(msgspec.Struct):
    """Decodes only this member of an event."""

    approval_id: str


class ProofQuery(Query):
    since: int | None = Field(None, ge=0, description="An older checkpoint's size, to prove that the log only grew.")


async def get_exportable_project(db: Database, caller: User | None, project_id: str) -> Project:
    """`caller` is None for an operator with direct database access."""

    def find_project(tx: Transaction) -> Project | None:
        if caller is None:
            return projects.get_project(tx, project_id) if is_id(project_id) else None
        return authorization.get_visible_project(tx, caller, project_id)[0]

    if (project := await db.read_without_snapshot(find_project)) is None:
        raise NotFoundError("project")
    return project


async def get_checkpoint(db: Database, project: Project, since: int | None = None) -> LogRecord:
    await signed_log.update_log(db, project.id)
    return (await db.read(lambda tx: signed_log.get_log_head(tx, project.id, since)))[1]


async def export_log(db: Database, project: Project) -> AsyncIterator[bytes]:
    await signed_log.update_log(db, project.id)
    return _iter_log_lines(db, project, *await db.read(lambda tx: signed_log.get_log_head(tx, project.id)))


async def _iter_log_lines(db: Database, project: Project, size: int, head: LogRecord) -> AsyncIterator[bytes]:
    yield dumps(head) + b"\n"
    # They precede the entries, so that a truncated file cannot pass for a sink's copy of the log, which lacks them.
    async for record in signed_log.iter_configuration_records(db, project.id, 0, size):
        yield dumps(record) + b"\n"
    async for record in timestamp_proofs.iter_timestamp_records(db, project.id, size, head):
        yield dumps(record) + b"\n"
    async for record in signed_log.iter_log_entries(db, project.id, 0, size):
        yield dumps(record) + b"\n"


async def export_history(db: Database, outbound: OutboundHttpClient, project: Project) -> AsyncIterator[bytes]:
    """Stream the log, then every event. With the log first, a truncated file fails verification."""
    await signed_log.update_log(db, project.id)
    size, head = await db.read(lambda tx: signed_log.get_log_head(tx, project.id))
    note = signed_log.create_signer(db, project.id).sign_export_head(head.checkpoint or "", "history")
    head = msgspec.structs.replace(head, checkpoint=note)
    if get_readable_prefix(project):
        first_page = await db.read(partial(exports.list_events_after, project_id=project.id, approval_id=""))
        await probe_sink(outbound, project, first_page)

    async def iter_lines() -> AsyncIterator[bytes]:
        async for line in _iter_log_lines(db, project, size, head):
            yield line
        after_id = ""
        while page := await db.read(partial(exports.list_events_after, project_id=project.id, approval_id=after_id)):
            logged_events = [event for event in page if event.log_index is not None and event.log_index < size]
            event_bodies, erasure = await _load_chains(db, outbound, project, logged_events)
            erasure_lines = [dumps(LogRecord(LOG_SPEC, head.log, erasure=erasure))] if erasure else []
            yield b"\n".join([*event_bodies, *erasure_lines, b""])
            after_id = page[-1].approval_id

    return iter_lines()


async def can_export_history(db: Database, project: Project, *, is_reader: bool) -> bool:
    """False if `export_history` would lack an event that is in another sink, or show a secret to a reader."""
    prefix, cutoffs = get_readable_prefix(project), get_erasure_cutoffs(project)
    if await db.read(lambda tx: exports.has_unreadable_event(tx, project.id, prefix, cutoffs)):
        return False

    def check_page(tx: Transaction, after_id: str) -> tuple[bool, str | None]:
        last_id = None
        for approval in exports.list_approvals_after(tx, project.id, after_id):
            if may_hold_secret(project, approval):
                return False, None
            last_id = approval.id
        return True, last_id

    is_allowed, after_id = True, "" if is_reader else None
    while after_id is not None:
        is_allowed, after_id = await db.read(partial(check_page, after_id=after_id))
    return is_allowed


def may_hold_secret(project: Project, approval: Approval) -> bool:
    """A sink can still have the events of an erased approval, whose secrets can no longer be looked up."""
    return bool(get_readable_prefix(project)) if approval.progress.is_erased else has_secrets(project, approval)


def get_readable_prefix(project: Project) -> str | None:
    return get_project_sink(project).readable_prefix(get_sink_settings(project))


async def _load_chains(
    db: Database, outbound: OutboundHttpClient, project: Project, events: list[StoredEvent]
) -> tuple[list[bytes], Erasure | None]:
    """Return the events' bodies, and a signed statement in place of each erased chain that cannot be read whole."""
    events_with_bodies = list(zip(events, await load_bodies(outbound, project, events), strict=True))
    cutoffs = get_erasure_cutoffs(project)
    retained_ids = {event.approval_id for event in events if not event.can_be_declared_erased(cutoffs)}
    erased_ids = {event.approval_id for event, body in events_with_bodies if body is None} - retained_ids
    erased_events = [event for event in events if event.approval_id in erased_ids]
    return (
        [body for event, body in events_with_bodies if body and event.approval_id not in erased_ids],
        signed_log.sign_erasure(db, project.id, erased_events) if erased_events else None,
    )


def get_erasure_cutoffs(project: Project) -> ErasureCutoffs:
    now = get_time_ms()
    retention_start = now - project.config.retention_days * DAY
    # An HTTP sink may hold an event without having returned a URI. The exportable sinks cannot.
    is_exportable = get_readable_prefix(project) or get_project_sink(project).keeps_events_in_database
    return ErasureCutoffs(with_uri=retention_start, without_uri=now if is_exportable else retention_start)


async def load_bodies(outbound: OutboundHttpClient, project: Project, events: list[StoredEvent]) -> list[bytes | None]:
    """Return each event's bytes from the database or the sink, or None if neither can supply them."""
    sink, settings, prefix = get_project_sink(project), get_sink_settings(project), get_readable_prefix(project)

    async def fetch_body(uri: str, version: str | None, approval_id: str) -> bytes | None:
        try:
            body = await sink.fetch(uri, version, settings, outbound)
            # An HTTP sink chooses its receipts' URIs, so `uri` can name another project's object in a shared bucket.
            if try_decode(body, _EventOwner) == _EventOwner(approval_id):
                return body
        except SinkError as error:
            if not error.is_missing:
                raise UnavailableError(f"{uri}: {error.message}", retry_after=10) from None
        log.warning("An event is missing from the sink.", uri=uri)
        return None

    fetches = {
        index: fetch_body(event.store_uri, event.store_version, event.approval_id)
        for index, event in enumerate(events)
        if event.body is None and event.store_uri and event.is_under_prefix(prefix) and not event.is_erased_on_request
    }
    fetched_bodies = dict(zip(fetches, await asyncio.gather(*fetches.values()), strict=True))
    return [event.body or fetched_bodies.get(index) for index, event in enumerate(events)]


async def probe_sink(outbound: OutboundHttpClient, project: Project, events: list[StoredEvent]) -> None:
    """Fetch the first of `events` that is in the sink. Raise UnavailableError if the sink cannot be read.

    Call it before an export's first byte, after which an outage could only abort the download.
    """
    prefix = get_readable_prefix(project)
    sink_events = [event for event in events if event.is_under_prefix(prefix) and not event.is_erased]
    await load_bodies(outbound, project, sink_events[:1])


async def load_event_bodies(
    db: Database, outbound: OutboundHttpClient, project: Project, approval_id: str
) -> list[bytes]:
    events = await db.read(lambda tx: exports.list_approval_events(tx, approval_id))
    return list(filter(None, await load_bodies(outbound, project, events)))


def _require_no_secrets(project: Project, approval: Approval) -> None:
    """Evidence cannot be redacted without breaking its hashes, so it is withheld from a reader."""
    if has_secrets(project, approval):
        message = f"The evidence of {approval.id} contains a secret, so a reader cannot download it."
        raise ForbiddenError(message, code="redacted")


async def export_bundle(
    db: Database, outbound: OutboundHttpClient, caller: User | None, approval_id: str, since: int | None
) -> LogRecord:
    """Return an approval's events with their inclusion proofs, or only the proofs if the sink is write-only.

    The configuration events that are needed to verify it are included with any sink.
    """

    def find_project(tx: Transaction) -> Project:
        if caller:
            approval, project, role = authorization.get_visible_approval(tx, caller, approval_id)
            if not access.can_decide(role):
                _require_no_secrets(project, approval)
            return project
        return authorization.get_approval_or_raise(tx, approval_id)[1]

    def build_proofs(tx: Transaction) -> tuple[list[StoredEvent], LogRecord]:
        logged_events = [
            event for event in exports.list_approval_events(tx, approval_id) if event.log_index is not None
        ]
        linked_events = configuration_events.list_approval_events(tx, project.id, approval_id)
        size, head = signed_log.get_log_head(tx, project.id, since, [*logged_events, *linked_events])
        timestamps = timestamp_proofs.list_first_timestamps(
            tx, project.id, (proof.index for proof in head.proofs), size
        )
        linked_bodies = [msgspec.Raw(event.body) for event in linked_events]
        return logged_events, msgspec.structs.replace(head, configuration_events=linked_bodies, timestamps=timestamps)

    project = await db.read(find_project)
    await signed_log.update_log(db, project.id)
    events, record = await db.read(build_proofs)
    event_bodies, erasure = await _load_chains(db, outbound, project, events)
    return msgspec.structs.replace(record, events=[msgspec.Raw(body) for body in event_bodies], erasure=erasure)
