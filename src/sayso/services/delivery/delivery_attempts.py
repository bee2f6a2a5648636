"""One attempt at a job: a network call outside any transaction, then a transaction that records its result."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from sayso.domain import usability
from sayso.domain.approval import Approval, State
from sayso.domain.attempt import DeliveryStatus, Result
from sayso.domain.project import Project
from sayso.domain.receipt import Receipt
from sayso.domain.resume_payload import build_resume_payload, has_resume_payload
from sayso.domain.usability import Usability
from sayso.origins import ORIGINS
from sayso.origins.base import Origin, Peer, ResumeError, ResumeRequest
from sayso.protocol.exact_json import JsonObject, loads
from sayso.protocol.resume_payload import ResumePayload
from sayso.runtime.capacity import MAX_SMALL_BYTES, current_tenant
from sayso.services.core.context import Context
from sayso.services.core.failure_log import log_failure
from sayso.services.core.outbox import Delivery
from sayso.services.delivery import transitions
from sayso.sinks import get_project_sink, get_sink_settings
from sayso.sinks.base import SinkError
from sayso.store.engine.database import Transaction, build_unavailable_error
from sayso.store.queries import approvals, events, jobs, projects

_INTERRUPTED = Result(
    DeliveryStatus.UNKNOWN, "An attempt was interrupted, and may have arrived.", is_outcome_unknown=True
)
_PAUSED = Result(DeliveryStatus.DEFERRED, "The project is paused, so the approval is held back.", retry_after_ms=30_000)
_UNCONFIRMED = Result(
    DeliveryStatus.DEFERRED, "It was restored from a backup, and needs confirmation.", retry_after_ms=300_000
)
_EXPIRED = Result(
    DeliveryStatus.PERMANENT_FAILURE, "The approval was not delivered within its validity, so only a retry sends it."
)
_WITHDRAWN = Result(DeliveryStatus.RETRYABLE, "The attempt was withdrawn before anything was sent.")
_PEER_CHANGED = Result(DeliveryStatus.DEFERRED, "Another approval of the same run has just changed.")
_RESULT_BY_USABILITY = {Usability.PAUSED: _PAUSED, Usability.UNCONFIRMED: _UNCONFIRMED, Usability.EXPIRED: _EXPIRED}
_INTERNAL_ERROR = Result(
    DeliveryStatus.RETRYABLE, "Internal error while sending. See the server log.", is_outcome_unknown=True
)


class AttemptResult(NamedTuple):
    result: Result
    receipts: list[Receipt]
    sent_peers: list[Approval]  # Other approvals whose approving decisions were sent in the same call.


async def run_attempt(ctx: Context, delivery: Delivery) -> AttemptResult:
    """Call the sink or the origin. Never raises: an exception in a plugin counts as a failed attempt."""
    receipts: list[Receipt] = []
    sent_peers: list[Approval] = []
    current_tenant.set(delivery.project.id)  # Each delivery has its own task.
    try:
        if delivery.lease.job.stage == "resume":
            return AttemptResult(await _resume_origin(ctx, delivery, sent_peers), receipts, sent_peers)
        await _store_events(ctx, delivery, receipts.append)
    except SinkError as error:
        return AttemptResult(error.result, receipts, [])
    except Exception as error:
        log_failure("A delivery failed unexpectedly.", error, delivery.project.id, approval=delivery.approval.id)
        return AttemptResult(_INTERNAL_ERROR, receipts, [])
    return AttemptResult(Result(DeliveryStatus.SUCCEEDED), receipts, [])


async def _store_events(ctx: Context, delivery: Delivery, add_receipt: Callable[[Receipt], None]) -> None:
    sink = get_project_sink(delivery.project)
    for event in delivery.events:
        add_receipt(await sink.store(event, get_sink_settings(delivery.project), ctx.outbound))


async def _resume_origin(ctx: Context, delivery: Delivery, sent_peers: list[Approval]) -> Result:
    approval, interrupted = delivery.approval, delivery.lease.interrupted
    if not approval.progress.is_resume_pending:  # It was cancelled during an interrupted attempt.
        return _INTERRUPTED
    if (byte_count := approval.byte_count) <= MAX_SMALL_BYTES:
        origin, fields, url = _decrypt_handle(ctx, approval)
    else:
        async with ctx.capacity.reserve(byte_count, has_priority=True):
            origin, fields, url = await ctx.capacity.run_in_thread(partial(_load_request, ctx, approval))
            delivery = await ctx.db.read_without_snapshot(partial(_reload_delivery, delivery))
        if not delivery.approval.progress.is_resume_pending:
            return _INTERRUPTED if interrupted else _WITHDRAWN
    approval, project = delivery.approval, delivery.project
    origin = ORIGINS.resolve(origin.name, project)
    retry_state = approval.progress.resume_retries
    is_outcome_unknown = approval.progress.is_restored or bool(retry_state and retry_state.is_outcome_unknown)
    requires_duplicate_check = interrupted or (is_outcome_unknown and not (retry_state and retry_state.is_manual_retry))
    settings, secret = project.get_settings(origin.settings), project.resume_secret
    peers = await ctx.db.read(lambda tx: _load_peers(tx, ctx, delivery)) if approval.request.pause.group else []
    payload, save_pause_id = build_resume_payload(approval), partial(_save_pause_id, ctx, delivery)
    confirm_peers = partial(_confirm_peers, ctx, delivery, sent_peers)
    try:
        _require_usable(approval, project, delivery.leased_at)
        outbound = ctx.remote_outbound if approval.request.pause.is_remote else ctx.outbound
        result = await origin.resume(
            ResumeRequest(
                approval,
                payload,
                fields,
                url,
                settings,
                secret,
                outbound,
                requires_duplicate_check,
                peers,
                save_pause_id,
                confirm_peers,
            )
        )
    except ResumeError as error:
        result = error.result
    if not interrupted or result.outcome is DeliveryStatus.SUCCEEDED:
        return result
    # The interrupted attempt's unknown outcome must be stored, and only a failure stores it. So a deferral becomes a
    # retryable failure.
    outcome = DeliveryStatus.RETRYABLE if result.outcome is DeliveryStatus.DEFERRED else result.outcome
    return replace(result, outcome=outcome, is_outcome_unknown=True)


def _reload_delivery(delivery: Delivery, tx: Transaction) -> Delivery:
    """Reload after waiting for a slot: a pause, a revocation or an expiry during the wait must stop the call."""
    approval, project = approvals.reload_approval(tx, delivery.approval)
    return replace(delivery, approval=approval, project=project, leased_at=tx.now)


def _load_request(ctx: Context, approval: Approval) -> tuple[Origin[Any, Any], Any, str]:
    _ = approval.envelope  # Decode and cache the large envelope here, so that it does not block the event loop later.
    return _decrypt_handle(ctx, approval)


def _require_usable(approval: Approval, project: Project, now: int) -> None:
    """Raise ResumeError if `approval` is approved but not usable at `now`. Other outcomes are always sent."""
    current_usability = usability.get_usability(approval, now, is_paused=project.config.paused)
    if current_usability not in (Usability.USABLE, Usability.NOT_APPROVED):
        raise ResumeError(_RESULT_BY_USABILITY.get(current_usability, _WITHDRAWN))


def _build_peer_payload(approval: Approval, project: Project, now: int) -> ResumePayload | None:
    """A peer's payload can be sent in another approval's call, so it needs the same usability check."""
    if approval.progress.is_callback_skipped:
        return ResumePayload("reject", reason="This approval has already been used.")
    withheld_status = usability.get_withheld_status(approval, now, is_paused=project.config.paused)
    return (
        build_resume_payload(approval)
        if has_resume_payload(approval) and withheld_status in (None, "cancelled")
        else None
    )


def _load_peers(tx: Transaction, ctx: Context, delivery: Delivery) -> list[Peer[Any]]:
    def build_peer(approval: Approval) -> Peer[Any]:
        return Peer(
            approval, _decrypt_handle(ctx, approval)[1], _build_peer_payload(approval, delivery.project, tx.now)
        )

    return [build_peer(approval) for approval in approvals.list_peers(tx, delivery.approval)]


def _lock_for_sending(tx: Transaction, delivery: Delivery) -> tuple[Approval, Project]:
    """Lock the approval and renew the lease, or raise ResumeError if the attempt may no longer be sent.

    An origin can take a long time to inspect its run, so the check at the start of the attempt may be stale.
    """
    approval, project = approvals.reload_approval(tx, delivery.approval, lock=True)
    if not (approval.progress.is_resume_pending and jobs.renew_lease(tx, delivery.lease)):
        raise ResumeError(_WITHDRAWN)
    _require_usable(approval, project, tx.now)
    return approval, project


async def _confirm_peers(ctx: Context, delivery: Delivery, sent_peers: list[Approval], peers: list[Peer[Any]]) -> None:
    def check_peers(tx: Transaction) -> None:
        _lock_for_sending(tx, delivery)
        for peer in peers:
            if _build_peer_payload(*approvals.reload_approval(tx, peer.approval), tx.now) != peer.answer:
                raise ResumeError(_PEER_CHANGED)

    await ctx.db.write(check_peers)
    sent_peers.extend(peer.approval for peer in peers if peer.answer and peer.answer.approves)


async def _save_pause_id(ctx: Context, delivery: Delivery, pause_id: str) -> None:
    def update_pause_id(tx: Transaction) -> None:
        with transitions.apply_transition(tx, ctx, *_lock_for_sending(tx, delivery)) as transition:
            transition.set_pause_id(pause_id)

    await ctx.db.write(update_pause_id)


def _decrypt_handle(ctx: Context, approval: Approval) -> tuple[Origin[Any, Any], Any, str]:
    """Return the approval's origin, its parsed origin fields and its resume URL."""
    origin = ORIGINS[approval.request.pause.origin]
    handle = loads(ctx.db.cipher.decrypt(approval.request.sealed_handle, approval.id))
    return origin, origin.fields.parse(handle["fields"]), handle["url"]


def get_resume_data(ctx: Context, approval: Approval) -> JsonObject | None:
    """Return the unsigned payload that the origin receives, or None if the decision was revoked."""
    if approval.state is State.CANCELLED and approval.decision:
        return None
    origin, fields, _ = _decrypt_handle(ctx, approval)
    return origin.resume_data(approval, build_resume_payload(approval), fields)


async def record_attempt(ctx: Context, delivery: Delivery, attempt_result: AttemptResult) -> None:
    await ctx.db.write(lambda tx: _save_attempt_result(tx, ctx, delivery, attempt_result))


def _is_no_longer_held(approval: Approval, project: Project, now: int) -> bool:
    """Releasing an approval reschedules only jobs without a lease, so a leased job checks for itself."""
    return not usability.get_usability(approval, now, is_paused=project.config.paused).is_held


def _save_attempt_result(tx: Transaction, ctx: Context, delivery: Delivery, attempt_result: AttemptResult) -> None:
    result, receipts, sent_peers = attempt_result
    # Saving settings reschedules queued jobs. Take a shared lock on the project row, so that a concurrent save either
    # sees this requeued job or commits before the project is read.
    if result.outcome is not DeliveryStatus.SUCCEEDED and projects.try_lock_settings(tx, delivery.project.id) is None:
        raise build_unavailable_error()  # DeliveryWorker retries, and holds no connection while it waits.
    approval, project = approvals.reload_approval(tx, delivery.approval, lock=True)
    if not jobs.delete_leased_job(tx, delivery.lease):
        return
    if result in (_PAUSED, _UNCONFIRMED) and _is_no_longer_held(approval, project, tx.now):
        result = replace(result, retry_after_ms=0)
    has_succeeded = result.outcome is DeliveryStatus.SUCCEEDED
    with transitions.apply_transition(tx, ctx, approval, project) as transition:
        if delivery.lease.job.stage == "resume":
            transition.record_origin_result(result)
            for peer in sent_peers if has_succeeded else ():
                peer_with_project = approvals.reload_approval(tx, peer, lock=True)
                with transitions.apply_transition(tx, ctx, *peer_with_project) as peer_transition:
                    peer_transition.record_delivery_by_peer(result)
            is_final = has_succeeded or result.outcome is DeliveryStatus.PERMANENT_FAILURE
            if is_final and (group := approval.request.pause.group):
                jobs.reschedule_group(tx, group)
            return
        for receipt in receipts:
            events.save_receipt(tx, delivery.approval.id, receipt)
        initial_progress = delivery.approval.progress
        confirmed_event_count = receipts[-1].seq if receipts else initial_progress.confirmed_event_count
        # Settings that were saved during the call have not failed, and must not inherit its backoff.
        has_new_settings = get_sink_settings(project) != get_sink_settings(delivery.project)
        failure = None if has_new_settings or has_succeeded else result
        transition.record_sink_result(confirmed_event_count, failure, initial_progress.event_count)
