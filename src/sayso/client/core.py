"""The base class of the sync and async clients: configuration, the decorator and signature verification."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Unpack, overload
from urllib.parse import urlsplit

from sayso.client.gate import GateOptions
from sayso.client.http_transport import HttpTransport
from sayso.client.operations import Operations
from sayso.client.transport import Transport
from sayso.protocol.json_types import JsonObject

DEFAULT_URL = "http://127.0.0.1:3001"


class GuardOptions(GateOptions, total=False):
    """Options of `requires_approval`."""

    name: str  # The action name. Default: the function's name.
    tell_model: bool  # Return the reason for not running instead of raising, and prefix a str result with any edit.
    summary: Callable[[Any], str]  # Builds the recorded result's summary from the function's return value.


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        resume_secret: str | None = None,
        retry_seconds: float = 10,
        outage_seconds: float = 600,
        transport: Transport | None = None,
    ) -> None:
        """`url`, `api_key` and `resume_secret` default to SAYSO_URL, SAYSO_API_KEY and SAYSO_RESUME_SECRET.

        A failed request is retried for `retry_seconds`. A failed poll in `wait` is retried for `outage_seconds`.
        """
        self.operations = Operations(retry_seconds, outage_seconds)
        if transport is None:
            transport = HttpTransport(resolve_base_url(url), (api_key or os.environ.get("SAYSO_API_KEY", "")).strip())
        self.transport = transport
        self._resume_secret = resume_secret or os.environ.get("SAYSO_RESUME_SECRET", "")

    @overload
    def requires_approval[Function: Callable[..., Any]](self, function: Function, /) -> Function: ...

    @overload
    def requires_approval[Function: Callable[..., Any]](
        self, /, **options: Unpack[GuardOptions]
    ) -> Callable[[Function], Function]: ...

    def requires_approval(self, function: Any = None, /, **options: Any) -> Any:
        """Wrap a sync or async function so that it runs at most once per approval, with the approved args.

        The wrapper raises NotApproved unless the decision is accept or edit. Decorating raises TypeError if an option
        names a parameter that does not exist or cannot be editable.
        """
        from sayso.client.guard import guard_function

        def decorate(function: Any) -> Any:
            return guard_function(self, function, **options)

        return decorate(function) if function else decorate

    def flush(self, timeout: float = 5) -> bool:
        """Wait until pending results are sent, as closing the client and exiting do. Return False on timeout."""
        return self.transport.flush(timeout)

    def verify_callback(self, body: bytes, headers: Mapping[str, str]) -> JsonObject:
        """Return the parsed `body`. Raise BadSignature unless Sayso signed it in the last five minutes."""
        from sayso.protocol.signatures import verify_callback

        return verify_callback(self._resume_secret, body, headers)

    def verify_claim(self, data: object, *, run_id: str, step_id: str | None = None) -> JsonObject:
        """Return the claim. Raise BadSignature unless Sayso signed `data` for `run_id` in the last five minutes."""
        from sayso.protocol.signatures import verify_claim

        return verify_claim(self._resume_secret, data, run_id=run_id, step_id=step_id)


def resolve_base_url(configured_url: str | None) -> str:
    url = (configured_url or os.environ.get("SAYSO_URL") or DEFAULT_URL).strip().rstrip("/").removesuffix("/api/v1")
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return url
    raise ValueError("url (SAYSO_URL) must be an HTTP(S) URL without credentials, such as https://sayso.example.com.")
