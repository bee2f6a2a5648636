"""Timers, notification queues and references to posted messages."""

from typing import NamedTuple

from sqlalchemy import bindparam, delete, exists, insert, null, select, update

from sayso.domain.approval import Approval
from sayso.domain.notification import NotificationType
from sayso.protocol.ids import generate_id
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, build_upsert
from sayso.store.queries.leases import LeasedTable, RowKey, RowLease
from sayso.store.tables import message_references, notification_queues, notifications, timers

MAX_NOTIFICATIONS_PER_MESSAGE = 50
LEASES = LeasedTable(notification_queues.c.next_at, "failures", "error")

_SET_TIMER = build_upsert(timers, "due_at")
_CLAIM_DUE_TIMERS = Statement(
    delete(timers)
    .where(timers.c.approval_id == bindparam("approval_id"), timers.c.due_at <= bindparam("now"))
    .returning(timers.c.kind)
)
_DELETE_TIMERS = Statement(
    delete(timers).where(timers.c.approval_id == bindparam("approval_id"), timers.c.kind != "stuck")
)
_INSERT_QUEUE = Statement(lambda insert: insert(notification_queues).on_conflict_do_nothing())
_INSERT_NOTIFICATION = Statement(insert(notifications))
_LIST_DUE_QUEUES = Statement(
    select(notification_queues.c.project_id, notification_queues.c.id)
    .where(
        notification_queues.c.next_at <= bindparam("now"),
        exists().where(notifications.c.lane == notification_queues.c.id),
    )
    .order_by(notification_queues.c.next_at)
)
_GET_QUEUE = Statement(
    select(
        notification_queues.c.id,
        notification_queues.c.project_id,
        notification_queues.c.channel,
        notification_queues.c.user_id,
        notification_queues.c.failures,
        notification_queues.c.error,
    ).where(notification_queues.c.id == bindparam("queue_id"))
)
_RESCHEDULE_FAILED_QUEUES = LEASES.build_reschedule(
    notification_queues.c.project_id == bindparam("project"), notification_queues.c.failures > 0
)
_is_this_queue = notification_queues.c.id == bindparam("queue_id")
_RECORD_FAILURE = Statement(update(notification_queues).where(_is_this_queue).values(error=bindparam("new_error")))
_CLEAR_FAILURES = Statement(
    update(notification_queues)
    .where(
        notification_queues.c.project_id == bindparam("project"),
        notification_queues.c.channel == bindparam("channel_name"),
        _is_this_queue
        | ~exists().where(notifications.c.lane == notification_queues.c.id).correlate_except(notifications),
    )
    .values(failures=0, error=null())
)
_LIST_NOTIFICATIONS = Statement(
    select(notifications.c.id, notifications.c.approval_id, notifications.c.kind, notifications.c.created_at)
    .where(notifications.c.lane == bindparam("queue_id"))
    .order_by(notifications.c.id)
    .limit(MAX_NOTIFICATIONS_PER_MESSAGE)
)
_DELETE_NOTIFICATION = Statement(
    delete(notifications).where(notifications.c.lane == bindparam("queue_id"), notifications.c.id == bindparam("id"))
)
_LIST_FAILURES = Statement(
    select(notification_queues.c.project_id, notification_queues.c.channel, notification_queues.c.error)
    .where(notification_queues.c.error.is_not(None))
    .order_by(notification_queues.c.id)
)
_GET_MESSAGE_REFERENCE = Statement(
    select(message_references.c.place).where(
        message_references.c.approval_id == bindparam("approval_id"),
        message_references.c.channel == bindparam("channel"),
    )
)
_SAVE_MESSAGE_REFERENCE = build_upsert(message_references, "place")


class NotificationQueue(NamedTuple):
    id: str
    project_id: str
    channel: str
    user_id: str | None
    failures: int
    error: str | None


class QueuedNotification(NamedTuple):
    id: str
    approval_id: str
    kind: NotificationType
    created_at: int


class ChannelFailure(NamedTuple):
    project_id: str
    channel: str
    error: str


def set_timer(tx: Transaction, approval: Approval, kind: NotificationType, due_at: int) -> None:
    tx.execute(_SET_TIMER, approval_id=approval.id, project_id=approval.project_id, kind=kind, due_at=due_at)


def convert_to_timer(tx: Transaction, queue: NotificationQueue, notification: QueuedNotification) -> None:
    """The timer sweep enqueues `notification` again once its approval can be decoded."""
    tx.execute(
        _SET_TIMER,
        approval_id=notification.approval_id,
        project_id=queue.project_id,
        kind=notification.kind,
        due_at=tx.now,
    )


def claim_due_timers(tx: Transaction, approval_id: str) -> list[NotificationType]:
    """Delete the approval's due timers and return their types. Each timer is returned to only one node."""
    return sorted(kind for (kind,) in tx.fetch_all(_CLAIM_DUE_TIMERS, approval_id=approval_id, now=tx.now))


def delete_timers(tx: Transaction, approval_id: str) -> None:
    """Delete all timers except `stuck`, because a delivery can still be failing after the approval has closed."""
    tx.execute(_DELETE_TIMERS, approval_id=approval_id)


def _create_queue(tx: Transaction, project_id: str, channel: str, user_id: str | None) -> str:
    """Return the queue's id. An existing queue is not changed."""
    queue_id = f"{project_id} {channel} {user_id or ''}"
    initial_state = {"next_at": 0, "failures": 0, "error": None, "lease": None}
    tx.execute(_INSERT_QUEUE, id=queue_id, project_id=project_id, channel=channel, user_id=user_id, **initial_state)
    return queue_id


def enqueue_notification(
    tx: Transaction, project_id: str, channel: str, user_id: str | None, approval_id: str, kind: NotificationType
) -> None:
    tx.execute(
        _INSERT_NOTIFICATION,
        lane=_create_queue(tx, project_id, channel, user_id),
        id=generate_id("ntc"),
        approval_id=approval_id,
        kind=kind,
        created_at=tx.now,
    )


def list_due_queues(tx: Transaction) -> list[tuple[str, RowKey]]:
    return [(project_id, (queue_id,)) for project_id, queue_id in tx.fetch_all(_LIST_DUE_QUEUES, now=tx.now)]


def get_queue(tx: Transaction, lease: RowLease) -> NotificationQueue:
    (queue_id,) = lease.key
    [(_, project_id, channel, user_id, failure_count, error)] = tx.fetch_all(_GET_QUEUE, queue_id=queue_id)
    return NotificationQueue(queue_id, project_id, channel, user_id, failure_count, error.decode() if error else None)


def release_queue(tx: Transaction, lease: RowLease, next_at: int, failure_count: int, error: str | None) -> bool:
    return LEASES.release(tx, lease, next_at, failures=failure_count, error=error.encode() if error else None)


def record_test_result(tx: Transaction, project_id: str, channel: str, user_id: str | None, error: str | None) -> None:
    """A success also clears the failures of other recipients' empty queues, which no retry would clear."""
    queue_id = _create_queue(tx, project_id, channel, user_id)
    if error:
        tx.execute(_RECORD_FAILURE, queue_id=queue_id, new_error=error.encode())
    else:
        tx.execute(_CLEAR_FAILURES, project=project_id, channel_name=channel, queue_id=queue_id)


def reschedule_failed_queues(tx: Transaction, project_id: str) -> None:
    """A leased queue is skipped: its holder sees the new settings when it finishes."""
    tx.execute(_RESCHEDULE_FAILED_QUEUES, project=project_id, new_due_at=tx.now)


def list_queued_notifications(tx: Transaction, queue_id: str) -> list[QueuedNotification]:
    return [QueuedNotification(*row) for row in tx.fetch_all(_LIST_NOTIFICATIONS, queue_id=queue_id)]


def delete_notification(tx: Transaction, queue_id: str, notification_id: str) -> None:
    tx.execute(_DELETE_NOTIFICATION, queue_id=queue_id, id=notification_id)


def list_channel_failures(tx: Transaction) -> list[ChannelFailure]:
    return list(
        dict.fromkeys(
            ChannelFailure(project_id, channel, error.decode())
            for project_id, channel, error in tx.fetch_all(_LIST_FAILURES)
        )
    )


def get_message_reference(tx: Transaction, approval_id: str, channel: str) -> str | None:
    message_reference: str | None = tx.fetch_scalar(_GET_MESSAGE_REFERENCE, approval_id=approval_id, channel=channel)
    return message_reference


def save_message_reference(tx: Transaction, approval_id: str, channel: str, message_reference: str) -> None:
    tx.execute(_SAVE_MESSAGE_REFERENCE, approval_id=approval_id, channel=channel, place=message_reference)
