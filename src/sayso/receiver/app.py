"""The receiver's routes."""

import hashlib
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from sayso.evidence.ambiguity import AMBIGUITY_CAUSES
from sayso.evidence.chain import Event, check_chain, read_event
from sayso.evidence.configuration_events import ConfigurationEvent
from sayso.evidence.log_record import LOG_SPEC
from sayso.markup.assets import Assets
from sayso.markup.environment import create_environment
from sayso.markup.filters import PAGE_HEADERS
from sayso.markup.timeline import build_timeline
from sayso.protocol.errors import InvalidFieldError, NotFoundError, SaysoError, UnauthenticatedError
from sayso.protocol.exact_json import PARSE_ERRORS, JsonObject, loads
from sayso.protocol.times import to_iso
from sayso.receiver.authentication import TokenAuthenticator
from sayso.receiver.configuration_records import read_configuration_events
from sayso.receiver.event_store import PAGE_SIZE, EventStore
from sayso.runtime.request_body import read_bytes

# An edit event contains the args and two copies of the delta.
MAX_EVENT_BYTES = 32 * 1024 * 1024

_templates = create_environment(__package__)
_assets = Assets()


def build_app(store: EventStore, authenticator: TokenAuthenticator, public_url: str | None) -> Starlette:
    receiver = _Receiver(store, authenticator, public_url.rstrip("/") if public_url else None)
    routes = [
        Route("/events", receiver.post_event, methods=["POST"]),
        Route("/events/{name}", receiver.get_event),
        Route("/a/{approval_id}", receiver.get_chain),
        Route("/configuration", receiver.list_configuration_events),
        Route("/", receiver.list_approvals),
        Route(Assets.ROUTE, _assets.serve),
    ]
    return Starlette(routes=routes, exception_handlers={SaysoError: receiver.handle_error})


class _Receiver:
    """Starlette runs the routes that are not async in threads."""

    def __init__(self, store: EventStore, authenticator: TokenAuthenticator, public_url: str | None) -> None:
        self._store = store
        self._authenticator = authenticator
        self._public_url = public_url
        self._base_path = urlsplit(public_url or "").path

    async def post_event(self, request: Request) -> Response:
        self._authenticator.authenticate_request(request)
        if "origin" in request.headers:
            raise InvalidFieldError("Origin", "must not be set: a web page may not add evidence")
        body = await read_bytes(request, MAX_EVENT_BYTES)
        base_url = self._public_url or str(request.base_url).rstrip("/")
        return JSONResponse(await run_in_threadpool(self._store_document, body, base_url))

    def _store_document(self, body: bytes, base_url: str) -> JsonObject:
        content: Event | list[ConfigurationEvent]
        try:
            value = loads(body, type=JsonObject)
            if value.get("event_type") == "ping":
                return {"ok": True}
            if value.get("spec") == LOG_SPEC:
                digest, content = hashlib.sha256(body).hexdigest(), _read_log_record(value, body)
                name, query = f"log_{digest[:32]}", ""
            else:
                content, link = read_event(value, body)
                if link.error_kind in ("altered", *AMBIGUITY_CAUSES):
                    raise InvalidFieldError("event", next(check_chain([link])).cause, code="hash_mismatch")
                name, digest, query = link.event_id, link.content_sha256, self._build_link_query(link.approval_id)
        except PARSE_ERRORS as error:
            raise InvalidFieldError("body", f"is not an evidence event ({error})") from None
        stored_at = to_iso(self._store.save_file(name, body, content))
        uri = f"{base_url}/events/{name}{query}"
        return {"event_id": name, "content_sha256": digest, "store_uri": uri, "stored_at": stored_at}

    def _build_link_query(self, approval_id: str) -> str:
        key = self._authenticator.derive_link_key(approval_id)
        return f"?key={key}" if key else ""

    def get_event(self, request: Request) -> Response:
        name = request.path_params["name"].removesuffix(".json")
        approval_id = self._store.get_approval_id(name)
        self._authenticator.authenticate_request(request, approval_id)
        if (body := self._store.read_file(name)) is None:
            raise NotFoundError("event")
        if approval_id is None or not _accepts_html(request) or request.path_params["name"] != name:
            return Response(body, headers=PAGE_HEADERS, media_type="application/json")
        return self._render_chain_page("event.html", approval_id, name=name, body=body.decode(errors="replace"))

    def get_chain(self, request: Request) -> Response:
        self._authenticator.authenticate_request(request, request.path_params["approval_id"])
        return self._render_chain_page("chain.html", request.path_params["approval_id"])

    def _render_chain_page(self, template: str, approval_id: str, **values: Any) -> Response:
        if not (files := self._store.read_chain(approval_id)):
            raise NotFoundError("approval")
        query = self._build_link_query(approval_id)
        chain_url = f"{self._base_path}/a/{quote(approval_id, safe='')}{query}"
        return self._render_page(
            template, chain=build_timeline(files), approval_id=approval_id, query=query, chain_url=chain_url, **values
        )

    def list_approvals(self, request: Request) -> Response:
        self._authenticator.authenticate_request(request)
        requests = self._store.list_requests(_parse_cursor(request))
        return self._render_page("home.html", requests=requests, has_more=len(requests) == PAGE_SIZE)

    def list_configuration_events(self, request: Request) -> Response:
        self._authenticator.authenticate_request(request)
        indexed_events, values_by_hash = self._store.list_configuration_events(_parse_cursor(request)), {}
        for file_name in {indexed.file_name for indexed in indexed_events}:
            with suppress(*PARSE_ERRORS):
                for event, value in read_configuration_events(self._store.read_file(file_name) or b""):
                    values_by_hash[event.integrity.content_sha256] = value
        events = [(indexed, values_by_hash.get(indexed.content_sha256)) for indexed in indexed_events]
        return self._render_page("configuration.html", events=events, has_more=len(events) == PAGE_SIZE)

    def handle_error(self, request: Request, error: Any) -> Response:
        if _accepts_html(request):
            response = self._render_page("error.html", error.status, error=error)
        else:
            response = JSONResponse({"error": str(error), "code": error.code}, error.status)
        if isinstance(error, UnauthenticatedError):
            response.headers["WWW-Authenticate"] = 'Basic realm="Evidence", charset="UTF-8"'
        return response

    def _render_page(self, template: str, status: int = 200, **values: Any) -> Response:
        html = _templates.get_template(template).render(
            base=self._base_path, static=self._base_path + _assets.directory, **values
        )
        return HTMLResponse(html, status, PAGE_HEADERS)


def _read_log_record(value: JsonObject, body: bytes) -> list[ConfigurationEvent]:
    """Validate the record, and return its configuration events."""
    try:
        events = read_configuration_events(body)
    except ValueError as error:
        raise InvalidFieldError("body", f"is not a valid {LOG_SPEC} record: {error}") from None
    if value.get("events"):  # They would be stored without being checked or indexed.
        raise InvalidFieldError("events", "must be posted one at a time, not inside a log record")
    return [event for event, _ in events]


def _parse_cursor(request: Request) -> int:
    before = request.query_params.get("before", "")[:18]
    return int(before) if before.isdecimal() else 2**62


def _accepts_html(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")
