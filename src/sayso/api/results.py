"""Routes that record how approved actions ended."""

from typing import TypedDict

from fastapi import Request, Response

from sayso.api.authentication import CurrentProjectKey
from sayso.api.direct_route import DirectRoute
from sayso.api.openapi import describe_request_body
from sayso.api.responses import ErrorResponse, build_json_response, create_router
from sayso.api.schemas import approvals as schemas
from sayso.protocol.exact_json import parse_object
from sayso.protocol.executions import ResultRequest, ResultsRequest
from sayso.request_context import get_context
from sayso.runtime.request_body import parse_body, read_model
from sayso.services.approvals import results

router = create_router("Approvals", DirectRoute)


class ResultError(ErrorResponse):
    index: int


class ResultsResponse(TypedDict):
    """`errors` names the entries that were refused, by their index in the request. All others are recorded."""

    errors: list[ResultError]


@router.post(
    "/approvals/{approval_id}/result",
    response_model=schemas.PollResponse,
    openapi_extra=describe_request_body(ResultRequest),
)
async def report_result(request: Request, key: CurrentProjectKey, approval_id: str) -> Response:
    """Record how an approved action ended. The first result wins: an identical repeat gets 200, another one 409."""
    result_request = await read_model(request, ResultRequest)
    result = await results.report_result(get_context(request), key, approval_id, result_request)
    return build_json_response(schemas.serialize_poll_result(result))


@router.post("/results", response_model=ResultsResponse, openapi_extra=describe_request_body(ResultsRequest))
async def report_results(request: Request, key: CurrentProjectKey) -> Response:
    """Record the results of several approvals. The request can be repeated."""
    entries = await parse_body(
        request, lambda body: list(map(results.parse_entry, ResultsRequest.parse(parse_object(body)).results))
    )
    errors = await results.report_results(get_context(request), key, entries)
    views = [ResultError(index=index, error=str(error), code=error.code) for index, error in enumerate(errors) if error]
    return build_json_response(ResultsResponse(errors=views))
