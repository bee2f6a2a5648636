"""The route that erases one approval's content."""

from typing import TypedDict

from fastapi import Request, Response

from sayso.api.authentication import CurrentUser
from sayso.api.openapi import describe_request_body
from sayso.api.responses import build_json_response, create_router
from sayso.api.schemas.approvals import DecidedBy
from sayso.request_context import get_context
from sayso.runtime.request_body import read_model
from sayso.services.maintenance import requested_erasure
from sayso.services.maintenance.requested_erasure import ErasureRequest

router = create_router("Approvals")


class SinkCopy(TypedDict):
    eventId: str
    storeUri: str


class ErasureResponse(TypedDict):
    """`sinkCopies` lists the locations in the approval's receipts. Sayso deletes nothing from a sink."""

    id: str
    erasedAt: str
    erasedBy: DecidedBy
    reason: str
    overridesRetention: bool
    sinkCopies: list[SinkCopy]


@router.post(
    "/approvals/{approval_id}/erase",
    response_model=ErasureResponse,
    openapi_extra=describe_request_body(ErasureRequest),
)
async def erase_approval(request: Request, user: CurrentUser, approval_id: str) -> Response:
    """Erase a closed approval's content, as a project admin. A repeated request returns the first record."""
    erasure_request = await read_model(request, ErasureRequest)
    status = await requested_erasure.erase_approval(get_context(request), user, approval_id, erasure_request)
    assert status.record is not None and status.record.actor is not None
    record, actor = status.record, status.record.actor
    copies = [
        SinkCopy(eventId=event.event_id, storeUri=event.store_uri) for event in status.receipts if event.store_uri
    ]
    return build_json_response(
        ErasureResponse(
            id=status.approval.id,
            erasedAt=record.occurred_at,
            erasedBy=DecidedBy(kind=actor.kind, id=actor.id, display=actor.display),
            reason=record.data["reason"],
            overridesRetention=record.data["overrides_retention"],
            sinkCopies=copies,
        )
    )
