"""Posts a Slack card with buttons for each approval, and updates the card when the approval changes.

The app's credentials are the operator's, not a project's: whoever holds them can forge a click by any user.
"""

from dataclasses import dataclass
from html import escape
from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import Field, StringConstraints

from sayso.channels.base import (
    CHANNEL_TIMEOUT_SECONDS,
    Channel,
    ChannelError,
    NotificationBatch,
    format_args,
    format_heading,
    format_single_line,
)
from sayso.domain.notification import Notification
from sayso.plugins import PluginSettings
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.invisible import escape_line
from sayso.protocol.times import SECOND
from sayso.settings import Settings

_MAX_TEXT_LENGTH = 3000
_CARD_UPDATE_TYPES = ("changed", "expired")
_MAX_CARDS_PER_BATCH = 3
_TRUNCATION_WARNING = "This is shortened, so it can be accepted only on its page."
_CONTENT_ERRORS = frozenset({"invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long"})


@dataclass
class SlackResponseError(ChannelError):
    """Slack responded with an error. code is its `error` field."""

    code: str = ""


class SlackSettings(PluginSettings):
    slack_channel: Annotated[str, StringConstraints(strip_whitespace=True, max_length=100)] | None = Field(
        None, title="Slack channel", description="Its id or name. Invite the app to it."
    )


def create_web_client(instance: Settings) -> Any:
    from slack_sdk.web.async_client import AsyncWebClient

    token = instance.slack_bot_token.get_secret_value() if instance.slack_bot_token else None
    return AsyncWebClient(token, instance.slack_api_url, CHANNEL_TIMEOUT_SECONDS, retry_handlers=[])


async def call_slack(instance: Settings, method: str, **arguments: Any) -> JsonObject:
    import aiohttp
    from slack_sdk.errors import SlackApiError

    try:
        return dict((await getattr(create_web_client(instance), method)(**arguments)).data)
    except SlackApiError as error:
        retry_after, data = str(error.response.headers.get("Retry-After", "")), getattr(error.response, "data", None)
        error_code = data.get("error") if isinstance(data, dict) else "unknown"
        retry_after_ms = int(retry_after) * SECOND if retry_after.isdecimal() else 0
        raise SlackResponseError(f"Slack returned an error: {error_code}.", retry_after_ms, str(error_code)) from None
    except (aiohttp.ClientError, TimeoutError):
        raise ChannelError("Slack did not respond.") from None


class Slack(Channel[SlackSettings]):
    name = "slack"
    title = "Slack"
    settings = SlackSettings
    kinds = Channel.kinds | {"changed"}
    quiet_seconds = 2
    needs = "slackChannel and SAYSO_SLACK_BOT_TOKEN"

    def is_on(self, settings: SlackSettings, instance: Settings) -> bool:
        return bool(settings.slack_channel and instance.slack_bot_token)

    def has_message(self, notification: Notification) -> bool:
        return notification.kind not in _CARD_UPDATE_TYPES or bool(notification.message_reference)

    async def send(self, batch: NotificationBatch[SlackSettings]) -> None:
        to_post, stale_approval_ids = [], set()
        for notification in batch.notices:
            if notification.kind not in _CARD_UPDATE_TYPES:
                to_post.append(notification)
            elif notification.approval_id in stale_approval_ids or not await _needs_replacement(batch, notification):
                batch.done.add(notification.id)
            else:
                stale_approval_ids.add(notification.approval_id)
                to_post.append(replace(notification, message_reference=None))
        if len(to_post) > _MAX_CARDS_PER_BATCH:
            await _post_message(batch, _build_digest(to_post, f"{batch.instance.public_url}/inbox"))
            return
        for notification in to_post:
            await _post_card(batch, notification)
            batch.done.add(notification.id)


async def _needs_replacement(batch: NotificationBatch[SlackSettings], notification: Notification) -> bool:
    """Update the card. Return True if Slack rejects the update, as in an archived channel or after the edit window.

    Retrying would delay every later notification, so only a rate limit is retried. An error that concerns the
    token or the service also fails the replacement, which is then retried.
    """
    if not notification.message_reference:
        return False
    channel, ts = notification.message_reference.split()
    try:
        await call_slack(
            batch.instance, "chat_update", channel=channel, ts=ts, **_build_card(notification, with_buttons=True)
        )
    except SlackResponseError as error:
        if error.code == "ratelimited" or error.retry_after_ms:
            raise
        return error.code != "message_not_found"  # A card that a user deleted stays deleted.
    return False


async def _post_card(batch: NotificationBatch[SlackSettings], notification: Notification) -> None:
    # Only one card of an approval has buttons, because only that card is updated when the approval closes.
    has_card = bool(notification.message_reference or notification.approval_id in batch.cards)
    try:
        response = await _post_message(batch, _build_card(notification, with_buttons=not has_card))
    except SlackResponseError as error:
        if error.code not in _CONTENT_ERRORS:
            raise
        # Some of Slack's size limits are undocumented, and the same content would fail on every retry.
        await _post_message(
            batch, _build_link_message([format_heading([notification]), _TRUNCATION_WARNING], notification.url)
        )
    else:
        if not has_card:
            batch.cards[notification.approval_id] = f"{response['channel']} {response['ts']}"


async def _post_message(batch: NotificationBatch[SlackSettings], message: JsonObject) -> JsonObject:
    unfurl_options = {"unfurl_links": False, "unfurl_media": False}
    return await call_slack(
        batch.instance, "chat_postMessage", channel=batch.settings.slack_channel, **unfurl_options, **message
    )


def escape_mrkdwn(text: str) -> str:
    return escape(text, quote=False)


def _count_code_units(text: str) -> int:
    """Slack does not document how it counts characters. UTF-16 code units are never fewer than code points."""
    return len(text.encode("utf-16-le")) // 2


def fit_text(text: str) -> str:
    """Escape text, so that nothing is a mention or a link, and truncate it between entities to _MAX_TEXT_LENGTH."""
    escaped = escape_mrkdwn(text)
    if _count_code_units(escaped) <= _MAX_TEXT_LENGTH:
        return escaped
    escaped = escaped.encode("utf-16-le")[: 2 * (_MAX_TEXT_LENGTH - 1)].decode("utf-16-le", "ignore")
    return (escaped.rpartition("&")[0] if escaped.rfind("&") > escaped.rfind(";") else escaped) + "…"


def _build_section(text: str) -> JsonObject:
    return {"type": "section", "text": {"type": "plain_text", "text": fit_text(text), "emoji": False}}


def _build_button(label: str, action_id: str, **extra_fields: str) -> JsonObject:
    return {"type": "button", "action_id": action_id, "text": {"type": "plain_text", "text": label}, **extra_fields}


def _build_card(notification: Notification, *, with_buttons: bool) -> JsonObject:
    title, args = format_heading([notification]), format_args(notification, _MAX_TEXT_LENGTH)
    is_complete = (
        _count_code_units(escape_mrkdwn(args)) <= _MAX_TEXT_LENGTH
        and format_single_line(notification.action) == notification.action
    )
    context_line = f"Why: {format_single_line(notification.context, 400)}" if notification.context else None
    texts = [
        title,
        args,
        None if is_complete else _TRUNCATION_WARNING,
        context_line,
        escape_line(notification.status_text),
    ]
    allowed, value = (
        notification.allowed if with_buttons else (),
        f"{notification.approval_id} {notification.args_sha256 or ''}",
    )
    buttons = [_build_button("Open", "open", url=notification.url)]
    if "reject" in allowed:
        buttons.insert(0, _build_button("Reject", "reject", value=value, style="danger"))
    if "accept" in allowed and is_complete and notification.args is not None:
        buttons.insert(0, _build_button("Accept", "accept", value=value, style="primary"))
    blocks = [*(_build_section(text) for text in texts if text), {"type": "actions", "elements": buttons}]
    return {"text": escape_mrkdwn(title), "blocks": blocks, "mrkdwn": False}


def _build_digest(notifications: list[Notification], url: str) -> JsonObject:
    return _build_link_message(
        [format_heading(notifications), "\n".join(format_heading([notification]) for notification in notifications)],
        url,
    )


def _build_link_message(texts: list[str], url: str) -> JsonObject:
    blocks = [*map(_build_section, texts), {"type": "actions", "elements": [_build_button("Open", "open", url=url)]}]
    return {"text": escape_mrkdwn(texts[0]), "blocks": blocks, "mrkdwn": False}
