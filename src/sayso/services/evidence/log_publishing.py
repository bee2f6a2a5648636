"""Sends new log entries and the checkpoint to the sink, for projects that set `checkpointMinutes`.

With `sendConfigurationEvents`, the configuration events of those entries are sent too.
"""

import hashlib

import structlog
from msgspec.structs import replace

from sayso.domain.project import Project
from sayso.domain.receipt import UnsentEvent
from sayso.evidence.log_record import LogRecord
from sayso.protocol.exact_json import dumps
from sayso.protocol.times import MINUTE
from sayso.services.core.context import Context
from sayso.services.evidence import signed_log
from sayso.sinks import get_project_sink, get_sink_destination, is_same_sink
from sayso.sinks.base import SinkError
from sayso.store.engine.database import Transaction
from sayso.store.queries import logs, projects
from sayso.store.queries.leases import RowLease

log = structlog.get_logger()

# Applies if `sendConfigurationEvents` is set without `checkpointMinutes`.
DEFAULT_CHECKPOINT_MINUTES = 1


def _get_interval_ms(project: Project) -> int | None:
    """None if the project's log is not published."""
    config = project.config
    minutes = config.checkpoint_minutes or (DEFAULT_CHECKPOINT_MINUTES if config.send_configuration_events else None)
    return round(minutes * MINUTE) if minutes and get_sink_destination(project) else None


def _has_same_stream(before: Project, after: Project) -> bool:
    """False if the sink may lack records below the published size, so that publishing must restart from entry 0."""
    has_opted_in = after.config.send_configuration_events and not before.config.send_configuration_events
    return is_same_sink(before, after) and not has_opted_in


def reschedule_publishing(tx: Transaction, before: Project | None, project: Project) -> None:
    if before and not _has_same_stream(before, project):
        logs.reset_published_size(tx, project.id)
    logs.schedule_publishing(tx, project.id, None if _get_interval_ms(project) is None else tx.now)


async def publish_log(ctx: Context, lease: RowLease) -> None:
    """Entries that fail are sent again in the next interval. A record that arrives twice is harmless."""
    [project_id] = lease.key
    project, log_state = await ctx.db.read(lambda tx: (_get_project(tx, project_id), logs.get_log(tx, project_id)))
    if _get_interval_ms(project) is not None:
        try:
            await _send_entries(ctx, lease, project, log_state)
        except SinkError as error:
            log.warning("Publishing the log to the sink failed.", project=project_id, cause=error.message)

    def release_lease(tx: Transaction) -> None:
        current_project = _get_project(tx, project_id, lock=True)
        interval_ms = _get_interval_ms(current_project)
        # `reschedule_publishing` skipped this log if settings were saved during the lease.
        delay_ms = interval_ms if current_project.values == project.values else 0
        logs.LEASES.release(tx, lease, None if interval_ms is None else tx.now + (delay_ms or 0))

    await ctx.db.write(release_lease)


def _get_project(tx: Transaction, project_id: str, *, lock: bool = False) -> Project:
    project = projects.get_project(tx, project_id, lock=lock)
    assert project, "projects are never deleted"
    return project


async def _send_entries(ctx: Context, lease: RowLease, project: Project, log_state: logs.Log) -> None:
    async for record in signed_log.iter_log_entries(ctx.db, project.id, log_state.sent_size, log_state.size):
        start = record.first or 0
        is_last = (end := start + len(record.entries)) == log_state.size
        if project.config.send_configuration_events:
            # They precede their entries, whose delivery advances the published size.
            async for events_record in signed_log.iter_configuration_records(ctx.db, project.id, start, end):
                if not await _store_record(ctx, lease, project, events_record):
                    return
        if not await _store_record(
            ctx, lease, project, replace(record, checkpoint=log_state.checkpoint) if is_last else record
        ):
            return


async def _store_record(ctx: Context, lease: RowLease, project: Project, record: LogRecord) -> bool:
    """Return False if the lease was lost or the sink was changed during the call."""
    body, first_index, sink = dumps(record), record.first or 0, get_project_sink(project)
    digest = hashlib.sha256(body).hexdigest()
    await sink.store(
        UnsentEvent(0, f"log_{digest[:32]}", digest, body), project.get_settings(sink.settings), ctx.outbound
    )

    def save_progress(tx: Transaction) -> bool:
        is_current = _has_same_stream(project, _get_project(tx, project.id, lock=True)) and logs.LEASES.renew(tx, lease)
        if is_current and record.entries:
            logs.update_published_size(tx, project.id, first_index, first_index + len(record.entries))
        return is_current

    return await ctx.db.write(save_progress)
