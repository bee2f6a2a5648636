"""Converts due timers to queued notifications, and sends each queue's notifications as one message."""

import asyncio
from typing import Any, NamedTuple

from sayso.channels import CHANNELS
from sayso.channels.base import Channel, ChannelError, NotificationBatch
from sayso.domain import quorum, retries
from sayso.domain.access import User
from sayso.domain.approval import Approval
from sayso.domain.notification import REVIEW_REQUEST_TYPES, Notification, NotificationType, build_notification
from sayso.domain.project import Project
from sayso.protocol.errors import NotFoundError
from sayso.protocol.ids import generate_id
from sayso.protocol.times import DAY, SECOND
from sayso.services.core.context import Context
from sayso.services.core.failure_log import log_failure
from sayso.services.delivery import transitions
from sayso.services.delivery.approval_sweep import ApprovalSweep
from sayso.services.delivery.notification_timers import is_channel_enabled, list_enabled_channels
from sayso.services.projects import project_config
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import approvals, notifications, projects, rosters, sweeps, tool_definitions, users
from sayso.store.queries.leases import RowLease
from sayso.store.queries.notifications import ChannelFailure, NotificationQueue, QueuedNotification

_SEND_TIMEOUT_SECONDS = 45
_MAX_NOTIFICATION_AGE_MS = DAY
# The notification preferences that a user can mute, with their labels on the account page.
PREFERENCES = {
    "asked": "New requests that are assigned or routed to me",
    "anyone": "New requests that anyone can decide",
    "reminder": "Reminders and escalations",
    "expired": "Requests that expire without a decision",
    "stuck": "Answers that do not reach the agent",
    "failed": "Approved actions that fail",
}


class _QueueSnapshot(NamedTuple):
    queue: NotificationQueue
    channel: Channel[Any]
    batch: NotificationBatch[Any]  # The notifications that are still relevant, built from current approvals.
    examined: list[QueuedNotification]
    undecodable: list[QueuedNotification]


def create_timer_sweep(ctx: Context) -> ApprovalSweep:
    return ApprovalSweep(ctx, "timer", sweeps.DUE_TIMERS, _fire_due_timers)


def _fire_due_timers(tx: Transaction, ctx: Context, approval: Approval, project: Project) -> None:
    for index, notification_type in enumerate(notifications.claim_due_timers(tx, approval.id)):
        if index:  # The previous timer may have escalated the approval.
            approval, project = approvals.reload_approval(tx, approval)
        _fire_timer(tx, ctx, notification_type, approval, project)


def _is_relevant(notification_type: NotificationType, approval: Approval, now: int) -> bool:
    if notification_type in REVIEW_REQUEST_TYPES or notification_type == "unsatisfiable":
        return approval.is_undecided(now)
    return notification_type != "stuck" or approval.progress.retries is not None


def _fire_timer(
    tx: Transaction, ctx: Context, notification_type: NotificationType, approval: Approval, project: Project
) -> None:
    if not _is_relevant(notification_type, approval, tx.now):
        return
    if notification_type == "escalation":
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            transition.escalate()
        approval = transition.approval
    elif (
        notification_type in REVIEW_REQUEST_TYPES
        and approval.proposed_edit is None
        and approvals.has_pending_duplicate(tx, approval)
        and approvals.find_previous_rejection(tx, approval)
    ):
        return  # If an agent repeats a rejected request, notify about only one pending duplicate.
    is_alert = notification_type in ("stuck", "failed", "unsatisfiable")
    allowed_channels = None if is_alert else approval.progress.routing.channels
    for channel in list_enabled_channels(ctx, project):
        if notification_type in channel.kinds and (allowed_channels is None or channel.name in allowed_channels):
            for user_id in _list_recipient_ids(tx, notification_type, approval) if channel.is_personal else [None]:
                notifications.enqueue_notification(
                    tx, project.id, channel.name, user_id, approval.id, notification_type
                )


def _list_recipient_ids(tx: Transaction, notification_type: NotificationType, approval: Approval) -> list[str | None]:
    deciders, routing = users.list_deciders(tx, approval.project_id), approval.progress.routing
    admins = users.list_project_admins(tx, approval.project_id)
    preference = "reminder" if notification_type == "escalation" else str(notification_type)
    if notification_type == "stuck":
        recipient_ids = _get_deciding_user_ids(approval) | {admin.id for admin in admins}
        recipients = [user for user in deciders if user.id in recipient_ids]
    elif notification_type == "failed" and approval.decision and approval.decision.by.kind != "service":
        deciding_user_ids = _get_deciding_user_ids(approval)
        recipients = [user for user in deciders if user.id in deciding_user_ids] or admins
    elif notification_type == "unsatisfiable":
        recipients = admins
    elif notification_type == "escalation":
        roster = rosters.load_roster(tx, approval, deciders)
        target_ids = roster.resolve_references(routing.escalate_to)
        target_ids |= roster.list_delegate_ids(target_ids)
        recipients = [user for user in deciders if user.id in target_ids] or admins
    else:
        roster = rosters.load_roster(tx, approval, deciders)
        recipients, are_addressees = quorum.list_users_to_ask(approval, roster)
        preference = "anyone" if notification_type == "asked" and not are_addressees else preference
    muting_user_ids = users.list_muting_user_ids(tx, preference)
    return [user.id for user in recipients if user.id not in muting_user_ids]


def _get_deciding_user_ids(approval: Approval) -> set[str]:
    """Return the id of the deciding user or, if a quorum decided, the ids of all its voters."""
    if approval.decision is None:
        return set()
    return set(approval.voters) if approval.decision.by.kind == "group" else {approval.decision.by.id}


async def send_queue(ctx: Context, lease: RowLease) -> None:
    queue, channel, batch, examined, undecodable = await ctx.db.read(lambda tx: _load_queue(tx, ctx, lease))
    failure = await _try_send(channel, batch) if batch.notices else None
    # Without a call to the service, a previous failure still applies.
    is_attempted = any(map(channel.has_message, batch.notices))

    def save_result(tx: Transaction) -> None:
        delay_ms = round(channel.quiet_seconds * SECOND) if batch.notices else 0
        if failure and _has_new_settings(tx, queue, batch):
            delay_ms = SECOND
        elif failure:
            delay_ms = retries.compute_retry_delay_ms(queue.failures + 1, failure.retry_after_ms)
        error = failure.message if failure else None if is_attempted else queue.error
        failure_count = queue.failures + 1 if failure else 0
        if not notifications.release_queue(tx, lease, tx.now + delay_ms, failure_count, error):
            return
        unsent_ids = {notification.id for notification in batch.notices} - batch.done if failure else set()
        for notification_id in {notification.id for notification in examined} - unsent_ids:
            notifications.delete_notification(tx, queue.id, notification_id)
        for notification in undecodable:
            notifications.convert_to_timer(tx, queue, notification)
        for approval_id, message_reference in batch.cards.items():
            notifications.save_message_reference(tx, approval_id, channel.name, message_reference)

    await ctx.db.write(save_result)


def _has_new_settings(tx: Transaction, queue: NotificationQueue, batch: NotificationBatch[Any]) -> bool:
    """Settings that were saved during the call have not failed, and must not inherit its backoff."""
    project = projects.try_lock_settings(tx, queue.project_id)
    return project is None or project.get_settings(CHANNELS.resolve(queue.channel, project).settings) != batch.settings


def _load_queue(tx: Transaction, ctx: Context, lease: RowLease) -> _QueueSnapshot:
    queue = notifications.get_queue(tx, lease)
    project = projects.get_existing_project(tx, queue.project_id)
    queued_notifications = notifications.list_queued_notifications(tx, queue.id)
    channel = CHANNELS.resolve(queue.channel, project)
    user = users.get_user(tx, queue.user_id) if queue.user_id else None
    should_send = is_channel_enabled(ctx.settings, project, channel) and (
        not queue.user_id or (user and users.get_project_role(tx, user, project.id))
    )
    relevant_notifications, undecodable = [], []
    for queued in queued_notifications if should_send else ():
        try:
            approval, _ = approvals.get_approval(tx, queued.approval_id) or (None, None)
            if (
                approval
                and _is_relevant(queued.kind, approval, tx.now)
                and tx.now - queued.created_at < _MAX_NOTIFICATION_AGE_MS
            ):
                url = f"{ctx.settings.public_url}/inbox/{queued.approval_id}"
                message_reference = notifications.get_message_reference(tx, queued.approval_id, channel.name)
                definition_status = tool_definitions.get_definition_status(tx, approval)
                relevant_notifications.append(
                    build_notification(
                        queued.id, queued.kind, approval, project, url, tx.now, message_reference, definition_status
                    )
                )
        except sweeps.DECODE_ERRORS:  # A large envelope is decoded only when `build_notification` reads it.
            undecodable.append(queued)
    settings, recipient_email = project.get_settings(channel.settings), user.email if user else None
    batch = NotificationBatch(relevant_notifications, settings, ctx.settings, ctx.outbound, recipient_email)
    return _QueueSnapshot(queue, channel, batch, queued_notifications, undecodable)


async def _try_send(channel: Channel[Any], batch: NotificationBatch[Any]) -> ChannelError | None:
    """Return the error, or None on success."""
    try:
        async with asyncio.timeout(_SEND_TIMEOUT_SECONDS):
            await channel.send(batch)
    except ChannelError as error:
        return error
    except TimeoutError:
        return ChannelError(f"Sending timed out after {_SEND_TIMEOUT_SECONDS} s.")
    except Exception as error:
        log_failure(f"The channel {channel.name} failed unexpectedly.", error)
        return ChannelError("Internal error while sending. See the server log.")
    return None


async def send_test_notification(ctx: Context, user: User, project_id: str, name: str) -> str | None:
    """Return an error message, or None if the channel accepted the test notification."""
    project = await project_config.get_administered_project(ctx.db, user, project_id)
    if name not in CHANNELS:
        raise NotFoundError("channel")
    channel = CHANNELS.resolve(name, project)
    if not is_channel_enabled(ctx.settings, project, channel):
        return f"{channel.title} is off. It needs {channel.needs}."
    url = f"{ctx.settings.public_url}/inbox"
    notification = Notification(
        generate_id("ntc"), "test", "", project.config.name, channel.title, url, status_text="This channel works."
    )
    failure = await _try_send(
        channel,
        NotificationBatch(
            [notification], project.get_settings(channel.settings), ctx.settings, ctx.outbound, user.email
        ),
    )
    error, user_id = failure.message if failure else None, user.id if channel.is_personal else None
    await ctx.db.write(lambda tx: notifications.record_test_result(tx, project.id, channel.name, user_id, error))
    return error


def find_channel_failures(tx: Transaction, ctx: Context, user: User) -> list[ChannelFailure]:
    """Return the failures of the enabled channels in the projects that `user` administers."""

    def is_visible(failure: ChannelFailure) -> bool:
        if users.get_project_role(tx, user, failure.project_id) != "admin":
            return False
        project = projects.find_decodable_project(tx, failure.project_id)
        return project is not None and is_channel_enabled(
            ctx.settings, project, CHANNELS.resolve(failure.channel, project)
        )

    return list(filter(is_visible, notifications.list_channel_failures(tx)))


async def list_channel_failures(ctx: Context, user: User) -> list[ChannelFailure]:
    return await ctx.db.read(lambda tx: find_channel_failures(tx, ctx, user))


async def get_muted_preferences(db: Database, user: User) -> list[str]:
    return await db.read_without_snapshot(lambda tx: users.get_muted_preferences(tx, user.id))


async def save_preferences(db: Database, user: User, enabled_preferences: list[str]) -> None:
    await db.write(
        lambda tx: users.set_muted_preferences(
            tx, user.id, [preference for preference in PREFERENCES if preference not in enabled_preferences]
        )
    )
