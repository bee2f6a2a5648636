"""Messages to one user about their account or their projects: shown under Account, and mailed if SMTP is configured."""

import random

import structlog

from sayso.channels.base import ChannelError, truncate_text
from sayso.channels.email import send_mail
from sayso.domain.access import User
from sayso.domain.retries import compute_retry_delay_ms
from sayso.protocol.ids import is_id
from sayso.protocol.invisible import escape_line, escape_text
from sayso.protocol.times import DAY
from sayso.services.core.context import Context
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import account_messages
from sayso.store.queries.account_messages import AccountMessage
from sayso.store.queries.leases import RowLease

# An older message is not mailed. This also keeps a server that gets SMTP settings later from mailing its history.
MAIL_RETRY_WINDOW_MS = 3 * DAY
RETENTION_MS = 90 * DAY
_MAX_SUBJECT_LENGTH = 200


def enqueue_account_message(tx: Transaction, user_id: str, subject: str, text: str) -> None:
    """`subject` and `text` are plain text, and are stored unencrypted, so they must contain no secret.

    The mail ignores the user's mail preferences, and ends with a link to the Account page.
    """
    account_messages.insert_message(tx, user_id, subject, text)


async def list_messages(db: Database, user: User) -> list[AccountMessage]:
    return await db.read_without_snapshot(lambda tx: account_messages.list_messages(tx, user.id))


async def mark_messages_read(db: Database, user: User, message_ids: list[str]) -> None:
    """Takes the ids that the page showed, so that a message that has arrived since then stays unread."""

    def save_read_time(tx: Transaction) -> None:
        for message_id in filter(is_id, message_ids[: account_messages.MAX_LISTED_MESSAGES]):
            account_messages.mark_read(tx, user.id, message_id)

    await db.write(save_read_time)


async def send_queued_mail(ctx: Context, lease: RowLease) -> None:
    """Make one attempt to mail the leased message, and schedule a retry if it fails."""
    (message_id,) = lease.key
    mail, now = await ctx.db.read_without_snapshot(lambda tx: (account_messages.get_mail(tx, message_id), tx.now))
    if mail is None:
        return
    failure_count, error_message = mail.failure_count, None
    if now - mail.created_at < MAIL_RETRY_WINDOW_MS:
        subject = truncate_text(escape_line(mail.subject), _MAX_SUBJECT_LENGTH)
        text = f"{escape_text(mail.text)}\n\nYour account: {ctx.settings.public_url}/account"
        try:
            await send_mail(ctx.settings, mail.email, subject, text, message_id)
        except ChannelError as error:
            failure_count, error_message = failure_count + 1, error.message.encode(errors="replace")
            structlog.get_logger().warning("Sending an account message failed.", cause=error.message)

    def save_result(tx: Transaction) -> None:
        send_at = tx.now + compute_retry_delay_ms(failure_count, 0, random.random()) if error_message else None
        account_messages.LEASES.release(tx, lease, send_at, failure_count=failure_count, error=error_message)

    await ctx.db.write(save_result)


async def delete_old_messages(db: Database) -> None:
    await db.write(lambda tx: account_messages.delete_older_than(tx, RETENTION_MS))
