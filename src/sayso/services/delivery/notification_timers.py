"""Sets an approval's notification timers in the transaction that changes it.

If no channel is enabled, only the escalation timer is written.
"""

from collections.abc import Iterator
from typing import Any

from sayso.channels import CHANNELS
from sayso.channels.base import Channel
from sayso.domain.approval import State
from sayso.domain.execution import get_execution_status
from sayso.domain.lifecycle import Transition
from sayso.domain.notification import NotificationType
from sayso.domain.project import Project
from sayso.protocol.times import MINUTE
from sayso.services.core.context import Context
from sayso.settings import Settings
from sayso.store.engine.database import Transaction
from sayso.store.queries import notifications

STUCK_NOTIFICATION_DELAY_MS = 2 * MINUTE


def list_enabled_channels(ctx: Context, project: Project) -> list[Channel[Any]]:
    return [channel for channel in CHANNELS.values() if is_channel_enabled(ctx.settings, project, channel)]


def is_channel_enabled(settings: Settings, project: Project, channel: Channel[Any]) -> bool:
    """A channel that raises counts as enabled: its notifications are queued, and sending reports the error."""
    try:
        return channel.is_on(project.get_settings(channel.settings), settings)
    except Exception:
        return True


def update_timers(tx: Transaction, ctx: Context, transition: Transition, project: Project) -> None:
    approval = transition.approval
    is_new, is_pending = "requested" in transition.evidence, approval.state is State.PENDING
    if is_new and is_pending and (delay_ms := approval.progress.routing.escalate_after_ms):
        notifications.set_timer(tx, approval, "escalation", tx.now + delay_ms)
    timers = list(_iter_timers(transition, project))
    if not (timers and list_enabled_channels(ctx, project)):
        return
    if _has_changed_stored_request(transition) and not is_pending:
        notifications.delete_timers(tx, approval.id)
    for kind, delay_ms in timers:
        notifications.set_timer(tx, approval, kind, tx.now + delay_ms)


def _has_changed_stored_request(transition: Transition) -> bool:
    """Whether `transition` adds an event to an approval that was already stored as pending."""
    evidence = transition.evidence
    return bool(evidence) and "requested" not in evidence and transition.before.state is State.PENDING


def _iter_timers(transition: Transition, project: Project) -> Iterator[tuple[NotificationType, int]]:
    """Yield the kind and the delay in milliseconds of each timer that a project with a channel needs."""
    before, approval = transition.before, transition.approval
    is_new, is_pending = "requested" in transition.evidence, approval.state is State.PENDING
    if is_pending and (is_new or approval.assigned_user_id not in (None, before.assigned_user_id)):
        yield "asked", 0
    if is_new and is_pending:
        minutes = project.config.remind_after_minutes
        yield "reminder", round(minutes * MINUTE) if minutes else (approval.expires_at - transition.now) // 2
    elif _has_changed_stored_request(transition):
        if is_pending and (
            approval.proposed_edit is not before.proposed_edit
            or approval.progress.routing.named_reviewer_ids - before.progress.routing.named_reviewer_ids
        ):
            # An edit invalidates the previous votes, and can match a rule that requires more votes or other reviewers.
            yield "asked", 0
        yield "expired" if approval.state is State.EXPIRED else "changed", 0
    elif approval.decision and "cancelled" in transition.evidence:  # Update chat messages after a revocation.
        yield "changed", 0
    if "executed" in transition.evidence and get_execution_status(approval) == "failed":
        yield "failed", 0
    previous_retry_state, retry_state = before.progress.retries, approval.progress.retries
    if (
        retry_state
        and retry_state.next_at is None
        and (previous_retry_state is None or previous_retry_state.next_at is not None)
    ):
        yield "stuck", 0
    elif retry_state and (previous_retry_state is None or "decided" in transition.evidence):
        yield "stuck", STUCK_NOTIFICATION_DELAY_MS
