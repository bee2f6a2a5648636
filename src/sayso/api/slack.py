"""Slack's request URL, for an instance with a public address."""

from contextlib import suppress
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from starlette.background import BackgroundTask

from sayso.protocol.errors import NotFoundError, UnauthenticatedError
from sayso.protocol.exact_json import parse_object
from sayso.request_context import get_context
from sayso.runtime.request_body import read_bytes
from sayso.services.notifications import slack_actions

router = APIRouter(include_in_schema=False)


@router.post("/api/slack")
async def handle_interaction(request: Request) -> Response:
    """Slack requires a response within 3 seconds, so the action is handled in a background task."""
    ctx = get_context(request)
    if ctx.settings.slack_signing_secret is None:
        raise NotFoundError("address")
    from slack_sdk.signature import SignatureVerifier

    body, verifier = await read_bytes(request), SignatureVerifier(ctx.settings.slack_signing_secret.get_secret_value())
    with suppress(ValueError, TypeError):
        if verifier.is_valid_request(body, dict(request.headers)):
            payload = parse_object(dict(parse_qsl(body.decode())).get("payload", "").encode())
            return Response(background=BackgroundTask(slack_actions.handle_slack_action, ctx, payload))
    raise UnauthenticatedError("X-Slack-Signature is missing or invalid, or X-Slack-Request-Timestamp is too old.")
