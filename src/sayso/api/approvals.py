"""Routes that create, poll, decide, cancel and consume approvals, and retry their delivery."""

from functools import lru_cache
from typing import Any, cast

from fastapi import Request, Response
from pydantic import Field
from starlette.datastructures import QueryParams

from sayso.api.authentication import AnyCaller, AnyCallerWithoutRateLimit, CurrentProjectKey, CurrentUser
from sayso.api.direct_route import DirectRoute
from sayso.api.openapi import (
    CREATE_APPROVAL_BODY,
    describe_header,
    describe_query,
    describe_request_body,
    merge_parameters,
)
from sayso.api.responses import OkResponse, build_json_response, build_ok_response, create_router
from sayso.api.schemas import approvals as schemas
from sayso.api.schemas.approval_detail import ApprovalDetailResponse, serialize_approval_detail
from sayso.domain.access import ProjectKey, User
from sayso.domain.execution import ConsumeRequest
from sayso.domain.idempotency import Match
from sayso.protocol.decisions import CancelRequest, DecisionRequest
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.models import MAX_NAME_LENGTH, Query
from sayso.request_context import get_context
from sayso.request_context.peer_address import is_from_loopback
from sayso.runtime.request_body import read_bytes, read_model, read_optional_model, release_body
from sayso.services.approvals import collaboration, creation, polling, replays, rerouting, review, waiting
from sayso.services.approvals.collaboration import AssignmentRequest, CommentRequest
from sayso.services.approvals.rerouting import RerouteRequest
from sayso.services.approvals.review import DecisionResult
from sayso.services.core.context import Context
from sayso.services.delivery import delivery_attempts
from sayso.services.inbox import inbox_views

router = create_router("Approvals", DirectRoute)

_IDEMPOTENCY_HEADER = describe_header("Idempotency-Key", "Repeating a request with the same key has no further effect.")
_PREFER_HEADER = describe_header(
    "Prefer", "With `respond-async`, respond without waiting for the first delivery attempt."
)
_ACCEPTED_RESPONSE: dict[int | str, dict[str, Any]] = {
    202: {"model": schemas.DecideResponse, "description": "Committed, but its evidence or delivery is still pending."}
}


class PollQuery(Query):
    wait: float = Field(0, ge=0, description="Seconds to wait for an outcome; values above 60 are treated as 60.")
    args: bool = Field(False, description="Add the approved args, edited or not, as `args`.")


class ConsumeQuery(Query):
    report: bool = Field(False, description="The client will report a result. Until then, `execution` is unknown.")


class CreateQuery(ConsumeQuery, PollQuery):
    consume: bool = Field(False, description="Consume the approval if it is usable, and add `mayExecute`.")


_CREATE_PARAMETERS = merge_parameters(
    describe_query(CreateQuery),
    _IDEMPOTENCY_HEADER,
    describe_header(
        "Idempotency-Match",
        "What a replay shares besides the key: the `action`, or its name (`key`). "
        "`unused` is like `action`, but the replay ends with a consume or an acknowledged refusal.",
    ),
    describe_header("Consume-Key", "Random for each attempt to act, and the same on the retries of that attempt."),
)
_MATCH_BY_HEADER: dict[str, Match] = {"action": "action", "key": "key", "unused": "unused"}


@router.post(
    "/approvals", response_model=schemas.CreateResponse, openapi_extra=CREATE_APPROVAL_BODY | _CREATE_PARAMETERS
)
async def create_approval(request: Request, key: CurrentProjectKey) -> Response:
    """The body is one flat object with the envelope's fields and the origin's fields."""
    ctx, query = get_context(request), _parse_query(request, CreateQuery)
    consume_request = ConsumeRequest(_get_key_header(request, "Consume-Key"), query.report) if query.consume else None
    match = _MATCH_BY_HEADER.get(request.headers.get("idempotency-match", "").strip().lower(), "body")
    options = creation.CreationOptions(match, is_from_loopback(request), query.report, consume_request)
    result = await creation.create_approval(
        ctx, key, await read_bytes(request), _get_key_header(request, "Idempotency-Key"), options
    )
    if query.wait and (pending := waiting.get_pending_creation(result)):
        del result
        release_body(request)
        result = await waiting.wait_and_consume(ctx, key, pending, query.wait, consume_request, request.is_disconnected)
    return build_json_response(
        schemas.serialize_creation_result(
            result, ctx.settings.public_url, with_args=query.args, with_may_execute=query.consume
        )
    )


@router.post(
    "/approvals/{approval_id}/decide",
    response_model=schemas.DecideResponse,
    responses=_ACCEPTED_RESPONSE,
    openapi_extra=describe_request_body(DecisionRequest) | _PREFER_HEADER,
)
async def decide_approval(request: Request, user: CurrentUser, approval_id: str) -> Response:
    """The first decision wins. The call waits up to 5 s for the first delivery attempt."""
    ctx, decision_request = get_context(request), await read_model(request, DecisionRequest)
    result = await review.decide_approval(ctx, user, approval_id, decision_request, _get_delivery_wait_timeout(request))
    return await _build_decision_response(ctx, result)


def _parse_poll_query(request: Request) -> tuple[float, bool]:
    """Return `wait` and `args`, so that a waiting long poll does not keep the parsed query in memory."""
    query = _parse_query(request, PollQuery)
    return query.wait, query.args


@router.get(
    "/approvals/{approval_id}",
    response_model=schemas.PollResponse | ApprovalDetailResponse,
    openapi_extra=describe_query(PollQuery),
)
async def get_approval(request: Request, caller: AnyCallerWithoutRateLimit, approval_id: str) -> Response:
    """A project key gets the outcome. A user gets the approval's details."""
    ctx = get_context(request)
    wait_seconds, with_args = _parse_poll_query(request)
    if isinstance(caller, User):
        detail = await inbox_views.get_approval_detail(ctx.db, caller, approval_id)
        return await ctx.capacity.compute(
            detail.byte_count, lambda: build_json_response(serialize_approval_detail(detail))
        )
    result = await _poll_with_rate_limit(ctx, caller, approval_id, wait_seconds)
    if result.status == "pending" and wait_seconds:
        result = await polling.poll_approval(ctx, caller, approval_id, wait_seconds)
    return build_json_response(schemas.serialize_poll_result(result, with_args=with_args))


async def _poll_with_rate_limit(
    ctx: Context, key: ProjectKey, approval_id: str, wait_seconds: float
) -> polling.PollResult:
    """Read the current result. Count the request against the rate limit, unless it is about to wait 1 s or more."""
    is_long_poll = False
    try:
        result = await polling.poll_approval(ctx, key, approval_id)
        is_long_poll = result.status == "pending" and wait_seconds >= 1
        return result
    finally:
        if not is_long_poll:
            ctx.rate_limit.record_request(key.id)


@router.post(
    "/approvals/{approval_id}/consume",
    response_model=schemas.PollResponse,
    openapi_extra=merge_parameters(describe_query(ConsumeQuery), _IDEMPOTENCY_HEADER),
)
async def consume_approval(request: Request, key: CurrentProjectKey, approval_id: str) -> Response:
    """Mark an accepted or edited approval as used: 200 once, then 409."""
    expects_result = _parse_query(request, ConsumeQuery).report
    consume_request = ConsumeRequest(_get_key_header(request, "Idempotency-Key"), expects_result)
    result = await polling.consume_approval(get_context(request), key, approval_id, consume_request)
    return build_json_response(schemas.serialize_poll_result(result))


@router.post("/approvals/{approval_id}/acknowledge", response_model=OkResponse)
async def acknowledge_refusal(request: Request, key: CurrentProjectKey, approval_id: str) -> Response:
    """Stop replaying a rejected, cancelled or revoked approval. For any other, this has no effect."""
    await replays.acknowledge_refusal(get_context(request), key, approval_id)
    return build_ok_response()


@router.post(
    "/approvals/{approval_id}/cancel",
    response_model=schemas.PollResponse,
    openapi_extra=describe_request_body(CancelRequest, required=False),
)
async def cancel_approval(request: Request, caller: AnyCaller, approval_id: str) -> Response:
    """Cancel an undecided approval or revoke an unused one. The origin is notified only if a user does the former."""
    cancel_request = await read_optional_model(request, CancelRequest)
    result = await review.cancel_approval(get_context(request), caller, approval_id, cancel_request)
    return build_json_response(schemas.serialize_poll_result(result))


@router.post(
    "/approvals/{approval_id}/retry-resume",
    response_model=schemas.DecideResponse,
    responses=_ACCEPTED_RESPONSE,
    openapi_extra=_PREFER_HEADER,
)
async def retry_resume(request: Request, user: CurrentUser, approval_id: str) -> Response:
    """Retry a failed delivery now, with the same decision."""
    ctx = get_context(request)
    result = await review.retry_delivery(ctx, user, approval_id, _get_delivery_wait_timeout(request))
    return await _build_decision_response(ctx, result)


@router.post("/approvals/{approval_id}/confirm", response_model=OkResponse)
async def confirm_restored(request: Request, user: CurrentUser, approval_id: str) -> Response:
    """After a restore, confirm that an approval was not used since the backup, which makes it usable again."""
    await review.confirm_restored(get_context(request), user, approval_id)
    return build_ok_response()


@router.post(
    "/approvals/{approval_id}/comments", response_model=OkResponse, openapi_extra=describe_request_body(CommentRequest)
)
async def add_comment(request: Request, user: CurrentUser, approval_id: str) -> Response:
    """A comment is visible to other users. It is not evidence, and the agent does not see it."""
    await collaboration.add_comment(get_context(request), user, approval_id, await read_model(request, CommentRequest))
    return build_ok_response()


@router.post(
    "/approvals/{approval_id}/assign", response_model=OkResponse, openapi_extra=describe_request_body(AssignmentRequest)
)
async def assign_approval(request: Request, user: CurrentUser, approval_id: str) -> Response:
    assignment = await read_model(request, AssignmentRequest)
    await collaboration.assign_approval(get_context(request), user, approval_id, assignment)
    return build_ok_response()


@router.post(
    "/approvals/{approval_id}/reroute", response_model=OkResponse, openapi_extra=describe_request_body(RerouteRequest)
)
async def reroute_approval(request: Request, user: CurrentUser, approval_id: str) -> Response:
    """A project admin replaces the reviewers of an undecided approval. Its quorum stays the same."""
    await rerouting.reroute_approval(get_context(request), user, approval_id, await read_model(request, RerouteRequest))
    return build_ok_response()


def _parse_query[Model: Query](request: Request, model: type[Model]) -> Model:
    return cast(Model, _parse_query_string(model, request.scope["query_string"]))


@lru_cache(maxsize=128)
def _parse_query_string(model: type[Query], query_string: bytes) -> Query:
    """An SDK repeats the same few query strings, and the models are frozen."""
    return model.parse(dict(QueryParams(query_string)))


def _get_key_header(request: Request, name: str) -> str | None:
    key = request.headers.get(name, "").strip()
    if len(key) > MAX_NAME_LENGTH:
        raise InvalidFieldError(name, f"must be at most {MAX_NAME_LENGTH} characters")
    return key or None


def _get_delivery_wait_timeout(request: Request) -> float:
    return 0 if "respond-async" in request.headers.get("prefer", "").lower() else review.DELIVERY_WAIT_TIMEOUT_SECONDS


async def _build_decision_response(ctx: Context, result: DecisionResult) -> Response:
    def build_response() -> Response:
        resume_data = delivery_attempts.get_resume_data(ctx, result.approval) if result.resume else None
        return build_json_response(
            schemas.serialize_decision_result(result, resume_data), 200 if result.is_complete else 202
        )

    return await ctx.capacity.compute(result.approval.byte_count, build_response)
