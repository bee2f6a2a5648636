"""Handles a button click on a Slack message. The caller must have verified that the payload comes from Slack."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from sayso.channels.base import ChannelError
from sayso.channels.slack import call_slack, fit_text
from sayso.domain.access import User
from sayso.protocol.decisions import DecisionRequest
from sayso.protocol.errors import ForbiddenError, SaysoError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.invisible import escape_line
from sayso.services.approvals import review
from sayso.services.core.context import Context
from sayso.services.identity import sso_enforcement
from sayso.store.queries import users


async def handle_slack_action(ctx: Context, payload: Any) -> None:
    """Decide the approval, or post the error to the clicking user alone. A `changed` timer updates the message."""
    match payload:
        case {
            "type": "block_actions",
            "user": {"id": str(slack_user_id)},
            "channel": {"id": str(channel)},
            "actions": [{"action_id": "accept" | "reject" as verdict, "value": str(value)}],
        }:
            approval_id, _, final_sha256 = value.partition(" ")
            try:
                decision_request = DecisionRequest.parse({"decision": verdict, "final_sha256": final_sha256 or None})
                await review.decide_approval(
                    ctx,
                    await _authenticate_slack_user(ctx, slack_user_id),
                    approval_id,
                    decision_request,
                    wait_seconds=0,
                    shows_definition=False,
                )
            except (SaysoError, ChannelError) as error:
                reason = escape_line(error.message if isinstance(error, ChannelError) else error)
                text = fit_text(f"Nothing was decided. {reason}")
                with suppress(ChannelError):
                    await call_slack(ctx.settings, "chat_postEphemeral", channel=channel, user=slack_user_id, text=text)


def _belongs_to_installation(slack_user: JsonObject, installation: JsonObject) -> bool:
    """slack_user comes from users.info, and installation from auth.test.

    On Enterprise Grid, team_id is absent or names only one of the user's workspaces; enterprise_user lists them all.
    """
    enterprise_user = slack_user.get("enterprise_user") or {}
    if installation.get("is_enterprise_install"):
        installation_id, membership_ids = installation.get("enterprise_id"), [enterprise_user.get("enterprise_id")]
    else:
        installation_id = installation.get("team_id")
        membership_ids = [slack_user.get("team_id"), *(enterprise_user.get("teams") or ())]
    return bool(installation_id) and installation_id in membership_ids


async def _authenticate_slack_user(ctx: Context, slack_user_id: str) -> User:
    """Find the user by the email that the app's own workspace has confirmed.

    A shared channel can include members of other workspaces, whose emails are not trusted.
    """
    slack_user = (await call_slack(ctx.settings, "users_info", user=slack_user_id))["user"]
    installation = await call_slack(ctx.settings, "auth_test")
    email = slack_user.get("profile", {}).get("email", "").strip().lower()
    is_member = (
        _belongs_to_installation(slack_user, installation)
        and slack_user.get("is_email_confirmed")
        and not (slack_user.get("deleted") or slack_user.get("is_bot"))
    )
    user = await ctx.db.read_without_snapshot(lambda tx: users.get_user_by_email(tx, email)) if is_member else None
    if user is None:
        raise ForbiddenError("No Sayso account has the confirmed email of your Slack account.")
    await ctx.db.read_without_snapshot(lambda tx: sso_enforcement.require_access(tx, user.id))
    return replace(user, channel="slack")
