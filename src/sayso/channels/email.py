"""Sends plain-text email through the operator's SMTP server. Its links open pages and never decide an approval."""

from email.message import EmailMessage
from email.utils import formatdate, parseaddr

from yarl import URL

from sayso.channels.base import (
    CHANNEL_TIMEOUT_SECONDS,
    Channel,
    ChannelError,
    NotificationBatch,
    format_args,
    format_heading,
    truncate_text,
)
from sayso.domain.notification import Notification
from sayso.outbound.policy import is_loopback
from sayso.plugins import PluginSettings
from sayso.protocol.diffs.plain_text import describe_arg_diffs, describe_edit_diffs
from sayso.protocol.exact_json import dumps
from sayso.protocol.invisible import escape_line, escape_text, split_lines
from sayso.settings import Settings

_MAX_DIFF_LENGTH = 4000
# Mail is formatted on the event loop, so its limit is lower than that of a page.
_MAX_DIFF_INPUT_BYTES = 100_000


class Email(Channel[PluginSettings]):
    name = "email"
    title = "Email"
    settings = PluginSettings
    is_personal = True
    quiet_seconds = 30
    needs = "SAYSO_SMTP_URL and SAYSO_MAIL_FROM"

    def is_on(self, settings: PluginSettings, instance: Settings) -> bool:
        return instance.smtp_url is not None

    async def send(self, batch: NotificationBatch[PluginSettings]) -> None:
        notifications = batch.notices
        parts = [_format_notification(notification, is_alone=len(notifications) == 1) for notification in notifications]
        text = "\n\n".join([*parts, f"Choose what you get: {batch.instance.public_url}/account"])
        await send_mail(batch.instance, batch.to or "", format_heading(notifications), text, notifications[0].id)


def _format_notification(notification: Notification, *, is_alone: bool) -> str:
    """Quote the args and the context, so that the agent's text cannot be mistaken for Sayso's."""
    agent_text = format_args(notification, 2000 if is_alone else 200)
    if is_alone and (diffs := _format_diffs(notification)):
        agent_text = f"{diffs}\n\n{agent_text}"
    if is_alone and notification.context:
        agent_text += "\n\n" + escape_text(truncate_text(notification.context, 1000))
    quoted_lines = (f"> {line}" for line in split_lines(agent_text))
    return "\n".join(
        [format_heading([notification]), escape_line(notification.status_text), notification.url, *quoted_lines]
    )


def _format_diffs(notification: Notification) -> str:
    args, replaced_args = notification.args or {}, notification.replaced_args or {}
    if len(dumps([args, replaced_args])) > _MAX_DIFF_INPUT_BYTES:
        return ""
    lines = [
        *describe_edit_diffs(replaced_args, {key: value for key, value in args.items() if key in replaced_args}),
        *describe_arg_diffs(args, notification.display, notification.action),
    ]
    return truncate_text("\n".join(lines), _MAX_DIFF_LENGTH)


async def send_mail(instance: Settings, to: str, subject: str, text: str, message_id: str) -> None:
    """A retry has the same Message-ID, which most mail services use to drop duplicates."""
    import aiosmtplib

    assert instance.smtp_url and instance.mail_from, "smtp_url and mail_from must both be set"
    server, sender = URL(instance.smtp_url.get_secret_value()), parseaddr(instance.mail_from)[1]
    message = EmailMessage()
    # An RFC 2047 encoded word in the agent's text would be decoded, and could contain a line break.
    headers = {"From": instance.mail_from, "To": to, "Subject": subject.replace("=?", "= ?"), "Date": formatdate()}
    for name, value in (headers | {"Message-ID": f"<{message_id}@{sender.partition('@')[2]}>"}).items():
        message[name] = value
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text)
    is_tls = server.scheme == "smtps"
    # Traffic to loopback needs no protection, but a server may offer its login only after STARTTLS.
    host = server.host or ""
    is_tls_optional = not is_tls and is_loopback(host)
    if is_tls_optional and host.rstrip(".").endswith(".localhost"):
        host = "localhost"  # The system's resolver may ask DNS for a subdomain, and return a remote address.
    try:
        await aiosmtplib.send(
            message,
            recipients=[to],
            hostname=host,
            port=server.explicit_port or (465 if is_tls else 587),
            username=server.user,
            password=server.password,
            use_tls=is_tls,
            start_tls=None if is_tls_optional and server.user else not (is_tls or is_tls_optional),
            validate_certs=not is_tls_optional,
            timeout=CHANNEL_TIMEOUT_SECONDS,
        )
    except (aiosmtplib.SMTPException, OSError, ValueError) as error:
        raise ChannelError(f"The mail was not sent: {_describe_smtp_error(error)[:300]}") from None


def _describe_smtp_error(error: Exception) -> str:
    """`str` of an aiosmtplib response error is the repr of its arguments."""
    import aiosmtplib

    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        return " ".join(map(_describe_smtp_error, error.recipients))
    if not isinstance(error, aiosmtplib.SMTPResponseException):
        return str(error)
    response = f"{error.code} {error.message}"
    if isinstance(error, aiosmtplib.SMTPRecipientRefused):
        return f"the server refused the recipient {error.recipient} ({response})."
    if isinstance(error, aiosmtplib.SMTPSenderRefused):
        return f"the server refused the sender {error.sender} ({response})."
    if isinstance(error, aiosmtplib.SMTPAuthenticationError):
        return f"the server refused the user name or password ({response})."
    return f"the server responded {response}."
