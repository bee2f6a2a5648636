"""Makes every form idempotent: a repeated submission has no effect, and gets the response to the first one.

Each rendered page has a random token, which its forms submit as `submission`. Two submissions are identical if their
URL and all their fields, including that token, are equal. An error response is not stored, so a retry runs again.
"""

import hashlib
import re
import secrets
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.protocol.errors import InvalidFieldError, UnavailableError
from sayso.request_context import get_context
from sayso.runtime.capacity import current_body_size
from sayso.runtime.request_body import Form
from sayso.services.core.form_submissions import REPLAY_WINDOW_SECONDS, FormSubmission

_TOKEN_FIELD = "submission"
_TOKEN_PATTERN = re.compile("[0-9a-f]{32}")
_CLAIM_KEY = "sayso.submission"
# Holds the token of the last successful submission. draft.js reads it, to delete only a draft that has arrived.
_RECEIPT_COOKIE = "submitted"


class _StoredResponse(msgspec.Struct, array_like=True):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes

    async def send_to(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status, "headers": self.headers})
        await send({"type": "http.response.body", "body": self.body})


class _DuplicateSubmissionError(Exception):
    """Skips the route. The middleware sends `response` instead."""

    def __init__(self, encoded_response: bytes) -> None:
        self.response = msgspec.msgpack.decode(encoded_response, type=_StoredResponse)


@dataclass
class _Claim:
    submission: FormSubmission
    receipt_cookie: str


def generate_submission_token() -> str:
    return secrets.token_hex(16)


async def claim_submission(request: Request, form: Form) -> None:
    """Return if the route should run. For a duplicate, abort the request with the stored response."""
    if (submission := await _identify_submission(request, form)) is None:
        return
    if (encoded_response := await submission.claim_or_load_response()) is not None:
        raise _DuplicateSubmissionError(encoded_response)
    cookie_path = get_context(request).settings.base_path or "/"
    attributes = f"Max-Age={REPLAY_WINDOW_SECONDS}; Path={cookie_path}; SameSite=Strict"
    request.scope[_CLAIM_KEY] = _Claim(submission, f"{_RECEIPT_COOKIE}={form[_TOKEN_FIELD]}; {attributes}")


async def replay_redirect(request: Request, form: Form) -> None:
    """Replay a stored redirect to a request whose session is invalid, since the first submission may have replaced it.

    A stored page is not replayed, because it may hold a secret.
    """
    submission = await _identify_submission(request, form)
    if submission and (encoded_response := await submission.wait_for_response()):
        duplicate = _DuplicateSubmissionError(encoded_response)
        if not duplicate.response.body:
            raise duplicate


async def _identify_submission(request: Request, form: Form) -> FormSubmission | None:
    if _TOKEN_FIELD not in form:
        return None
    if not _TOKEN_PATTERN.fullmatch(form[_TOKEN_FIELD]):
        raise InvalidFieldError(_TOKEN_FIELD, "must be 32 hexadecimal digits")

    def compute_digest() -> str:
        identity = (request.scope["path"], request.scope["query_string"], form.multi_items())
        return hashlib.sha256(msgspec.json.encode(identity)).hexdigest()

    ctx = get_context(request)
    return FormSubmission(ctx, await ctx.capacity.compute(current_body_size.get(), compute_digest))


class IdempotentFormMiddleware:
    """Stores the response of a request that `claim_submission` admitted, and sends it to the duplicates."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        # Not a coroutine, so that an API request or a waiting long poll holds no additional frame.
        is_page_post = scope.get("method") == "POST" and not scope["path"].startswith(f"{scope['root_path']}/api/")
        return (self._handle_post if is_page_post else self._app)(scope, receive, send)

    async def _handle_post(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = _StoredResponse(0, [], b"")

        async def store_and_send(message: Message) -> None:
            claim: _Claim | None = scope.get(_CLAIM_KEY)
            if claim is None:
                await send(message)
            elif message["type"] == "http.response.start":
                response.status, response.headers = message["status"], list(message["headers"])
            else:
                response.body += message.get("body", b"")
                if not message.get("more_body"):
                    await _complete_claim(scope.pop(_CLAIM_KEY), response)
                    await response.send_to(send)

        try:
            await self._app(scope, receive, store_and_send)
        except _DuplicateSubmissionError as duplicate:
            await duplicate.response.send_to(send)
        except Exception:
            if claim := scope.pop(_CLAIM_KEY, None):
                await _complete_claim(claim, None)
            raise


async def _complete_claim(claim: _Claim, response: _StoredResponse | None) -> None:
    with suppress(UnavailableError):  # The route may have committed, so its response must still be sent.
        if response is None or response.status >= 400:
            await claim.submission.release_claim()
        else:
            response.headers.append((b"set-cookie", claim.receipt_cookie.encode()))
            await claim.submission.save_response(msgspec.msgpack.encode(response))
