"""Slack Socket Mode: button clicks arrive over an outbound connection, so the server needs no public address."""

import asyncio
from typing import Any

from sayso.channels.slack import create_web_client
from sayso.services.core.context import Context
from sayso.services.notifications import slack_actions


async def run_socket_mode(ctx: Context) -> None:
    """Run until cancelled. The Slack client reconnects automatically."""
    from slack_sdk.socket_mode.aiohttp import SocketModeClient

    async def handle_request(client: Any, request: Any) -> None:
        await client.send_socket_mode_response({"envelope_id": request.envelope_id})
        await slack_actions.handle_slack_action(ctx, request.payload)

    assert ctx.settings.slack_app_token
    client: Any = SocketModeClient(
        ctx.settings.slack_app_token.get_secret_value(), web_client=create_web_client(ctx.settings)
    )
    client.socket_mode_request_listeners.append(handle_request)
    try:
        await client.connect()
        await asyncio.Future()
    finally:
        await client.close()
