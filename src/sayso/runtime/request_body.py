"""Reads and parses request bodies, with limits on their size, their duration and their number in memory."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from sayso.protocol.envelope import MAX_BODY_BYTES
from sayso.protocol.errors import InvalidFieldError, PayloadTooLargeError, RequestTimeoutError
from sayso.protocol.exact_json import JsonObject, parse_object
from sayso.protocol.models import ApiModel
from sayso.runtime.capacity import MAX_MEDIUM_BYTES, Capacity, FairSemaphore, current_body_size, current_tenant

BODY_TIMEOUT_SECONDS = 30
SMALL_FORM_BYTES = 64 * 1024
# Percent-encoding makes text up to three times as long.
LARGE_FORM_BYTES = 4 * MAX_BODY_BYTES

_MAX_LARGE_BODIES = 16
_MAX_LARGE_BODIES_PER_TENANT = 2
_ADMISSION_KEY = "sayso.admission"

Form = ImmutableMultiDict[str, str]


@dataclass(slots=True)
class _Admission:
    capacity: Capacity
    permits: FairSemaphore
    release_permit: Callable[[], None] | None = None

    async def acquire_permit(self) -> None:
        tenant = current_tenant.get()
        await self.permits.acquire(tenant)
        self.release_permit = partial(self.permits.release, tenant)


class BodyAdmission:
    """Caps the large bodies in memory. A request holds its permit until it ends; the others wait in their sockets."""

    def __init__(self, app: ASGIApp, capacity: Capacity) -> None:
        self._app = app
        self._capacity = capacity
        self._permits = FairSemaphore(_MAX_LARGE_BODIES, _MAX_LARGE_BODIES_PER_TENANT)
        # An MCP call holds its permit while it waits for a decision and while it calls the API in process. With one
        # semaphore for both, it would delay the API's requests and could deadlock on its own inner call.
        self._mcp_permits = FairSemaphore(_MAX_LARGE_BODIES, _MAX_LARGE_BODIES_PER_TENANT)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A request's task can inherit the context of the previous request on its connection.
        current_tenant.set(None)
        current_body_size.set(0)
        permits = self._mcp_permits if scope["path"].endswith("/mcp") else self._permits
        admission = scope[_ADMISSION_KEY] = _Admission(self._capacity, permits)
        try:
            await self._app(scope, receive, send)
        finally:
            if admission.release_permit:
                admission.release_permit()


async def read_bytes(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _build_too_large_error(limit)
    body, admission = bytearray(), request.scope.get(_ADMISSION_KEY)
    with suppress(TimeoutError):
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS) as timeout:
            while (message := await request.receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > limit:
                    raise _build_too_large_error(limit)
                if len(body) > MAX_MEDIUM_BYTES and admission and not admission.release_permit:
                    timeout.reschedule(None)  # The time in the queue does not count against the client.
                    await admission.acquire_permit()
                    timeout.reschedule(asyncio.get_running_loop().time() + BODY_TIMEOUT_SECONDS)
                if not message.get("more_body"):
                    current_body_size.set(len(body))
                    return bytes(body)
    raise RequestTimeoutError(f"body: was not received within {BODY_TIMEOUT_SECONDS} s.")


def release_body(request: Request) -> None:
    """Return the body's permit before the request ends. The caller must hold no reference to the body."""
    current_body_size.set(0)
    admission: _Admission | None = request.scope.get(_ADMISSION_KEY)
    if admission and admission.release_permit:
        admission.release_permit()
        admission.release_permit = None


def _build_too_large_error(limit: int) -> PayloadTooLargeError:
    return PayloadTooLargeError(f"body: must be at most {limit:,} bytes.")


async def parse_body[Value](request: Request, parse: Callable[[bytes], Value], limit: int = MAX_BODY_BYTES) -> Value:
    """Read the body and call `parse` with it, off the event loop unless it is small."""
    body = await read_bytes(request, limit)
    admission: _Admission | None = request.scope.get(_ADMISSION_KEY)
    return await admission.capacity.compute(len(body), partial(parse, body)) if admission else parse(body)


async def read_json(request: Request) -> JsonObject:
    return await parse_body(request, parse_object)


async def read_optional_model[Model: ApiModel](request: Request, model: type[Model]) -> Model:
    """Like `read_model`, but an empty body counts as `{}`."""
    return await parse_body(request, lambda body: model.parse(parse_object(body or b"{}")))


async def read_model[Model: ApiModel](request: Request, model: type[Model]) -> Model:
    return await parse_body(request, lambda body: model.parse(parse_object(body)))


async def read_form(request: Request, limit: int = SMALL_FORM_BYTES) -> Form:
    return await parse_body(request, _parse_form, limit)


def _parse_form(body: bytes) -> Form:
    try:
        return Form(parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=100_000))
    except ValueError:
        raise InvalidFieldError("body", "is not a form in UTF-8 with at most 100,000 fields") from None
