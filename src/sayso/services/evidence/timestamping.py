"""Requests RFC 3161 tokens for timed checkpoints in the background. No request or export waits for the authority.

Only a project's latest checkpoint is timestamped: it covers every earlier entry, so an outage leaves nothing to replay.
"""

import structlog

from sayso.domain.retries import compute_retry_delay_ms
from sayso.evidence.timestamps import (
    MAX_CLOCK_SKEW_MS,
    MAX_TOKEN_BYTES,
    TokenError,
    build_request,
    load_roots,
    verify_response,
)
from sayso.outbound.client import TransportError
from sayso.protocol.invisible import escape_line
from sayso.protocol.times import HOUR, MINUTE, SECOND, to_iso
from sayso.services.core.context import Context
from sayso.settings import Settings
from sayso.store.engine.database import Transaction
from sayso.store.queries import timestamps
from sayso.store.queries.leases import RowKey, RowLease
from sayso.store.queries.timestamps import StoredCheckpoint

log = structlog.get_logger()

MIN_REQUEST_INTERVAL_MS = 15 * SECOND  # The interval that Sectigo asks of scripts.
REQUEST_TIMEOUT_SECONDS = 20
_MAX_OVERDUE_MS = HOUR


class _AuthorityError(Exception):
    def __init__(self, message: str, retry_after_ms: int = 0) -> None:
        super().__init__(message)
        self.retry_after_ms = retry_after_ms


def list_due_requests(tx: Transaction, settings: Settings) -> list[tuple[str, RowKey]]:
    state = timestamps.get_authority_state(tx)
    project_ids = _list_due_projects(tx, settings) if state.due_at <= tx.now else []
    return [(project_id, state.key) for project_id in project_ids[:1]]


def _list_due_projects(tx: Transaction, settings: Settings) -> list[str]:
    covered_before = tx.now - settings.timestamp_minutes * MINUTE
    return [
        backlog.project_id
        for backlog in timestamps.list_backlogs(tx)
        if backlog.last_covered_at is None or backlog.last_covered_at <= covered_before
    ]


async def timestamp_next_checkpoint(ctx: Context, lease: RowLease) -> None:
    state, project_ids = await ctx.db.read(
        lambda tx: (timestamps.get_authority_state(tx), _list_due_projects(tx, ctx.settings))
    )

    def release_lease(tx: Transaction, delay_ms: int, failure_count: int, error: str | None) -> None:
        timestamps.LEASES.release(tx, lease, tx.now + delay_ms, timestamp_failures=failure_count, timestamp_error=error)

    if not project_ids:  # Another node finished the work before this one took the lease.
        await ctx.db.write(lambda tx: release_lease(tx, 0, state.failure_count, state.error))
        return
    # Rotate after a failure, so that a checkpoint that always fails does not starve the other projects.
    project_id = project_ids[state.failure_count % len(project_ids)]
    checkpoint = await ctx.db.read(lambda tx: timestamps.get_latest_checkpoint(tx, project_id))
    try:
        token = await _request_token(ctx, checkpoint)
    except _AuthorityError as error:
        cause, failure_count = escape_line(str(error)), state.failure_count + 1
        delay_ms = max(MIN_REQUEST_INTERVAL_MS, compute_retry_delay_ms(failure_count, error.retry_after_ms))
        if cause != state.error:
            log.warning("Timestamping a checkpoint failed.", project=project_id, cause=cause)
        await ctx.db.write(lambda tx: release_lease(tx, delay_ms, failure_count, cause))
        return

    def save_token(tx: Transaction) -> None:
        timestamps.save_token(tx, project_id, checkpoint.size, token)
        release_lease(tx, MIN_REQUEST_INTERVAL_MS, 0, None)

    await ctx.db.write(save_token)


async def _request_token(ctx: Context, checkpoint: StoredCheckpoint) -> bytes:
    """Raise _AuthorityError unless `sayso verify` would accept the token: a stored one is never replaced."""
    url, root_path = ctx.settings.timestamp_url, ctx.settings.timestamp_root
    assert url, "the task is scheduled only with an authority"
    try:
        roots = load_roots(root_path) if root_path else []
    except ValueError as error:
        raise _AuthorityError(f"SAYSO_TIMESTAMP_ROOT {error}.") from None
    request, headers = build_request(checkpoint.note.encode()), {"Content-Type": "application/timestamp-query"}
    try:
        response = await ctx.outbound.request(
            "POST", url.get_secret_value(), request.body, headers, REQUEST_TIMEOUT_SECONDS, MAX_TOKEN_BYTES
        )
    except TransportError as error:
        raise _AuthorityError(str(error)) from None
    if not response.ok:
        raise _AuthorityError(f"The authority responded with HTTP {response.status}.", response.retry_after_ms)
    if not response.complete:
        raise _AuthorityError(f"The response was truncated, or larger than {MAX_TOKEN_BYTES // 1024} KiB.")
    try:
        token = verify_response(request, response.body, roots)
    except TokenError as error:
        raise _AuthorityError(response.get_redacted_body(f"The timestamp token {error}.")) from None
    if checkpoint.time > token.issued_at + MAX_CLOCK_SKEW_MS:
        raise _AuthorityError(
            f"The checkpoint's time, {to_iso(checkpoint.time)}, is ahead of the authority's. Check the server's clock."
        )
    return response.body


def list_problems(tx: Transaction, settings: Settings) -> list[str]:
    """Return the messages for `sayso doctor`, which sends the authority no request of its own."""
    state = timestamps.get_authority_state(tx)
    problems = [f"Timestamping is failing (attempts: {state.failure_count}). {state.error}"] if state.error else []
    for backlog in timestamps.list_backlogs(tx)[:1]:
        if (waiting_ms := tx.now - backlog.waiting_since) > settings.timestamp_minutes * MINUTE + _MAX_OVERDUE_MS:
            problems.append(
                f"A checkpoint of {backlog.project_id} has had no timestamp for {waiting_ms // MINUTE} minutes."
            )
    return problems
