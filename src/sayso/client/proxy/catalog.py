"""The upstream server's tool definitions, which the proxy lists with requests of its own."""

import json
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from sayso.client.proxy.messages import HANDSHAKE_META_KEYS, Message, RequestId, build_message, get_object
from sayso.client.proxy.upstream import UpstreamError
from sayso.protocol.exact_json import JsonObject

# A server need not announce a change, so a listing is not trusted for longer than this.
_MAX_AGE_SECONDS = 30
_LIST_TIMEOUT_SECONDS = 30
_MAX_PAGE_COUNT = 1000


class Tool:
    def __init__(self, definition: JsonObject, *, is_listed: bool = True) -> None:
        self.definition, self.is_listed = definition, is_listed
        self.name: str = definition["name"]

    @cached_property
    def digest(self) -> str:
        return sha256(json.dumps(self.definition, sort_keys=True).encode()).hexdigest()


class _Listing(NamedTuple):
    tools: dict[str, Tool]
    requested_at: float


class ToolCatalog:
    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send
        self._id_prefix = f"sayso-{uuid.uuid4().hex}-"  # The client never sees it, so its ids cannot collide.
        self._responses: dict[RequestId | None, Future[Message]] = {}
        self._refresh_lock = threading.Lock()
        self._listing: _Listing | None = None
        self._invalidated_at = float("-inf")

    def invalidate(self) -> None:
        self._invalidated_at = time.monotonic()

    def accept_response(self, response: Message) -> bool:
        """Return whether `response` is for a request of the catalog, even one that has timed out."""
        if future := self._responses.pop(response.id, None):
            future.set_result(response)
        return isinstance(response.id, str) and response.id.startswith(self._id_prefix)

    def get_tool(self, request: Message, *, force_refresh: bool = False) -> Tool:
        """Return the tool that `request` calls. Raise UpstreamError if the server does not list its tools."""
        name, now = request.params["name"], time.monotonic()
        listing = self._listing
        is_cached = listing is not None and name in listing.tools and not force_refresh
        oldest_time = max(now - _MAX_AGE_SECONDS, self._invalidated_at) if is_cached else now
        if listing is None or listing.requested_at <= oldest_time:
            with self._refresh_lock:
                listing = self._listing
                if listing is None or listing.requested_at <= oldest_time:
                    listing = self._listing = self._fetch_listing(request, now + _LIST_TIMEOUT_SECONDS)
        # A server can have tools that it does not list.
        return listing.tools.get(name) or Tool({"name": name}, is_listed=False)

    def _fetch_listing(self, request: Message, deadline: float) -> _Listing:
        listing = _Listing({}, time.monotonic())
        meta = {key: request.meta[key] for key in HANDSHAKE_META_KEYS if key in request.meta}
        params: JsonObject = {"_meta": meta} if meta else {}
        for _ in range(_MAX_PAGE_COUNT):
            page = self._fetch_page(params, deadline)
            for definition in page["tools"]:
                if isinstance(definition, dict) and isinstance(definition.get("name"), str):
                    listing.tools.setdefault(definition["name"], Tool(definition))
            if page.get("nextCursor") in (None, "", params.get("cursor")):
                return listing
            params = params | {"cursor": page["nextCursor"]}
        raise UpstreamError(f"The upstream server's tools/list has more than {_MAX_PAGE_COUNT:,} pages.")

    def _fetch_page(self, params: JsonObject, deadline: float) -> JsonObject:
        request_id = self._id_prefix + uuid.uuid4().hex
        future = self._responses[request_id] = Future()
        self._send(build_message(id=request_id, method="tools/list", params=params))
        try:
            response = future.result(max(0, deadline - time.monotonic()))
        except TimeoutError:
            self._responses.pop(request_id, None)
            raise UpstreamError(f"The upstream server did not list its tools in {_LIST_TIMEOUT_SECONDS} s.") from None
        page = get_object(response.body, "result")
        if not isinstance(page.get("tools"), list):
            cause = get_object(response.body, "error").get("message", "The result has no list `tools`.")
            raise UpstreamError(f"The upstream server's tools/list failed: {cause}")
        return page
