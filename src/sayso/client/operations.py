"""The SDK's logic, without I/O. An operation is a generator that yields requests and delays for a transport to run."""

import os
import time
from collections.abc import Callable, Collection, Generator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import quote

from sayso.client.errors import RequestRefused, Unreachable, WrongKey
from sayso.protocol.errors import WrongCredentialTypeError
from sayso.protocol.json_types import JsonObject

if TYPE_CHECKING:
    from sayso.client.outcome import Outcome

# Below the 60 s request timeout of many proxies.
_MAX_POLL_SECONDS = 50
# The limits of `protocol/executions.py`, which is not imported because it needs pydantic.
MAX_RESULTS_PER_REQUEST = 100
_MAX_SUMMARY_LENGTH = 2000
_UNUSABLE_CODES = frozenset({"already_consumed", "not_approved", "approval_expired"})
_HELD_CODES = frozenset({"paused", "confirmation_required"})
_PRINTABLE_ASCII = "".join(map(chr, range(0x20, 0x7F)))

# What must be equal, beside the idempotency key, for a request to be a replay: the action with its args, or its name.
# "unused" compares the action, and the replay ends once the approval is consumed or its refusal is acknowledged.
type IdempotencyMatch = Literal["action", "key", "unused"]
ResultStatus = Literal["succeeded", "failed"]


class Consumption(NamedTuple):
    key: str  # Identifies one attempt to execute, across the retries of its requests.
    reports_result: bool = False

    @property
    def query(self) -> JsonObject:
        return {"report": "true"} if self.reports_result else {}


class ApiRequest(NamedTuple):
    method: str
    path: str
    query: JsonObject | None = None
    body: JsonObject | None = None
    idempotency_key: str | None = None
    idempotency_match: IdempotencyMatch | None = None  # None compares the whole body.
    consume_key: str | None = None
    timeout_seconds: float = 0  # For the response, beyond any `wait` in the query. `send_request` sets it.


class ApiResponse(NamedTuple):
    status: int  # 0 if there was no valid response.
    body: JsonObject
    retry_after: float = 0
    auth_challenge: str | None = None  # The WWW-Authenticate header.

    @property
    def is_credential_error(self) -> bool:
        """The code `forbidden` also covers an insufficient role, so a 403 needs the challenge as well."""
        is_wrong_type = (
            self.body.get("code") == WrongCredentialTypeError.code
            and self.auth_challenge == WrongCredentialTypeError.challenge
        )
        return self.status == 401 or (self.status == 403 and is_wrong_type)


type Operation[Value] = Generator[ApiRequest | float, Any, Value]


def build_approval_path(approval_id: str, suffix: str = "") -> str:
    return f"/approvals/{quote(approval_id.strip().lower(), safe='')}{suffix}"


def build_result(
    approval_id: str, status: ResultStatus, summary: str | None = None, url: str | None = None
) -> JsonObject:
    """Truncate `summary` and replace its lone surrogates, so that the server never refuses a result because of it."""
    summary = summary and str(summary)[:_MAX_SUMMARY_LENGTH].encode(errors="replace").decode()
    result = {"id": approval_id.strip().lower(), "status": status, "summary": summary, "url": url}
    return {name: value for name, value in result.items() if value}


def create_random_key() -> str:
    return os.urandom(16).hex()


def _encode_idempotency_key(idempotency_key: str | None) -> str:
    if idempotency_key is not None and not str(idempotency_key).strip():
        raise ValueError("idempotency_key is blank.")
    return (
        create_random_key() if idempotency_key is None else quote(str(idempotency_key).strip(), safe=_PRINTABLE_ASCII)
    )


class Operations(NamedTuple):
    retry_seconds: float
    outage_seconds: float
    response_timeout_seconds: float = 15

    def send_request(self, request: ApiRequest, timeout: float | None = None) -> Operation[JsonObject]:
        """Send `request` and return the response body.

        Retry after a connection error, 408, 429 or 5xx, until `timeout` seconds (default: `retry_seconds`) have passed
        since the first failure.
        """
        backoff_seconds, deadline = 0.1, None
        while True:
            response: ApiResponse = yield request._replace(timeout_seconds=self.response_timeout_seconds)
            if 200 <= response.status < 300:
                return response.body
            message, code = (
                response.body.get("error", f"The server returned status {response.status}."),
                response.body.get("code"),
            )
            if response.is_credential_error:
                raise WrongKey(message)
            if 0 < response.status < 500 and response.status not in (408, 429):
                raise RequestRefused(message, code=code)
            deadline = deadline or time.monotonic() + (self.retry_seconds if timeout is None else timeout)
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                raise Unreachable(f"Sayso is unavailable. {message}")
            import random

            yield min(max(backoff_seconds * random.uniform(0.5, 1), response.retry_after), remaining_seconds)
            backoff_seconds = min(2 * backoff_seconds, 2)

    def request(
        self,
        body: JsonObject,
        idempotency_key: str | None = None,
        *,
        match: IdempotencyMatch | None = None,
        consumption: Consumption | None = None,
    ) -> Operation[JsonObject]:
        """With `consumption`, also consume the approval if it is usable at once; the response has `mayExecute`."""
        query = consumption and {"consume": "true", "args": "true"} | consumption.query
        key = _encode_idempotency_key(idempotency_key)
        return self.send_request(
            ApiRequest("POST", "/approvals", query, body, key, match, consumption and consumption.key)
        )

    def get(self, approval_id: str, wait: float = 0, timeout: float | None = None) -> Operation["Outcome"]:
        from sayso.client.outcome import Outcome

        poll_request = ApiRequest("GET", build_approval_path(approval_id), {"wait": round(wait, 3), "args": "true"})
        return Outcome.from_poll((yield from self.send_request(poll_request, timeout)))

    def wait(self, approval_id: str, timeout: float | None) -> Operation["Outcome"]:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            remaining_seconds = max(0, deadline - time.monotonic())
            outcome = yield from self.get(
                approval_id, min(remaining_seconds, _MAX_POLL_SECONDS), min(remaining_seconds, self.outage_seconds)
            )
            if not outcome.is_open:
                return outcome
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Timed out waiting for a decision on {approval_id}. The approval stays open.")

    def consume(self, approval_id: str, idempotency_key: str | None = None) -> Operation[bool]:
        consumption = Consumption(_encode_idempotency_key(idempotency_key))
        return (yield from self._request_consume(approval_id, consumption, _UNUSABLE_CODES)) is None

    def _request_consume(
        self, approval_id: str, consumption: Consumption, expected_codes: Collection[str]
    ) -> Operation[RequestRefused | None]:
        """Return None on success, or the error if its code is one of `expected_codes`."""
        path = build_approval_path(approval_id, "/consume")
        try:
            yield from self.send_request(ApiRequest("POST", path, consumption.query, None, consumption.key))
        except RequestRefused as error:
            if error.code in expected_codes:
                return error
            raise
        return None

    def consume_when_released(
        self,
        outcome: "Outcome",
        consumption: Consumption | None = None,
        timeout: float | None = None,
        before_consume: Callable[[], object] | None = None,
    ) -> Operation["Outcome"]:
        """Consume `outcome.id`, waiting while it is open or held. The result is truthy only if this consumed it."""
        from sayso.client.outcome import Outcome

        consumption = consumption or Consumption(create_random_key())
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            if outcome.is_open:
                outcome = yield from self.wait(outcome.id, deadline - time.monotonic())
            if not outcome:
                return outcome
            if before_consume:
                before_consume()
            error = yield from self._request_consume(outcome.id, consumption, _UNUSABLE_CODES | _HELD_CODES)
            if error is None:
                return outcome
            if error.code == "already_consumed":
                return (yield from self.get(outcome.id)).mark_consumed()
            if error.code in _UNUSABLE_CODES:
                status = "expired" if error.code == "approval_expired" else "cancelled"
                return Outcome(outcome.id, status, reason=str(error))
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"Timed out waiting for {outcome.id} to be released. {error}")
            yield min(1.0, remaining_seconds)
            outcome = Outcome(outcome.id, "pending")

    def report(self, *results: JsonObject) -> Operation[None]:
        """Send results from `build_result`. Raise RequestRefused for the first that the server does not record."""
        response = yield from self.send_request(ApiRequest("POST", "/results", body={"results": results}))
        for error in response["errors"]:
            raise RequestRefused(f"{results[error['index']]['id']}: {error['error']}", code=error["code"])

    def acknowledge(self, approval_id: str) -> Operation[JsonObject]:
        return self.send_request(ApiRequest("POST", build_approval_path(approval_id, "/acknowledge")))

    def cancel(self, approval_id: str, reason: str | None) -> Operation["Outcome"]:
        try:
            yield from self.send_request(
                ApiRequest("POST", build_approval_path(approval_id, "/cancel"), body={"reason": reason})
            )
        except RequestRefused as error:
            if error.code != "cancelled":  # An earlier attempt of this request may have succeeded.
                raise
        return (yield from self.get(approval_id))

    def query_inbox(self, parameters: dict[str, str], limit: int) -> Operation[JsonObject]:
        """Return the inbox response for the non-empty `parameters`, with the `items` of up to `limit` approvals."""
        filters = {name: value for name, value in parameters.items() if value}
        page: JsonObject = {}
        approvals: list[JsonObject] = []
        cursor = ""
        while cursor is not None and len(approvals) < limit:
            query = filters | {"limit": min(limit - len(approvals), 200), "cursor": cursor}
            page = yield from self.send_request(ApiRequest("GET", "/inbox", query))
            approvals, cursor = approvals + page["items"], page["nextCursor"]
        return {"items": approvals} | ({"period": page["period"]} if "period" in page else {})

    def list(self, scope: str, search: str, limit: int, execution: str = "") -> Operation[list[JsonObject]]:
        response = yield from self.query_inbox({"scope": scope, "q": search, "execution": execution}, limit)
        approvals: list[JsonObject] = response["items"]
        return approvals


# A process that is ending must not wait long for a server that is down. The background queue retries by itself.
SINGLE_ATTEMPT_OPERATIONS = Operations(retry_seconds=0, outage_seconds=0, response_timeout_seconds=3)
