"""Routes for the signed log, exports and the event schema."""

from importlib.resources import files
from typing import Any

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from sayso.api.authentication import CurrentUser
from sayso.api.openapi import describe_query
from sayso.api.responses import build_json_response, create_router
from sayso.protocol.exact_json import JsonObject, loads
from sayso.protocol.periods import PeriodParameters
from sayso.protocol.times import get_time_ms
from sayso.request_context import get_context
from sayso.runtime.downloads import build_download_response
from sayso.services.evidence import audit_archive, decisions_csv, exporting, period_export, signed_log
from sayso.services.evidence.audit_query import AuditQuery
from sayso.services.evidence.exporting import ProofQuery
from sayso.services.evidence.period_export import EventsQuery, PeriodExport

router = create_router("Evidence")

_JSON_LINES = "application/jsonl"
_ZIP = "application/zip"


def _describe_media_type(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {}}}}


@router.get("/evidence.schema.json", response_model=JsonObject)
async def get_event_schema() -> Response:
    """The JSON Schema of an event. It needs no credential."""
    return build_json_response(loads((files("sayso.evidence") / "evidence.schema.json").read_bytes()))


@router.get("/projects/{project_id}/log/key", responses=_describe_media_type("text/plain"))
async def get_verifier_key(request: Request, project_id: str) -> Response:
    """The public key that verifies this project's checkpoints. It needs no credential."""
    return PlainTextResponse(f"{await signed_log.get_verifier_key(get_context(request).db, project_id)}\n")


@router.get("/projects/{project_id}/log/checkpoint", responses=_describe_media_type("text/plain"))
async def get_checkpoint(request: Request, user: CurrentUser, project_id: str) -> Response:
    """A signed note that covers every event so far."""
    db = get_context(request).db
    record = await exporting.get_checkpoint(db, await exporting.get_exportable_project(db, user, project_id))
    return PlainTextResponse(record.checkpoint, headers={"Cache-Control": "no-store"})


@router.get("/projects/{project_id}/log", response_model=JsonObject, openapi_extra=describe_query(ProofQuery))
async def get_log_head(request: Request, user: CurrentUser, project_id: str) -> Response:
    """The checkpoint as a `sayso.log.v1` record. With `since`, it has a consistency proof."""
    db, query = get_context(request).db, ProofQuery.parse(dict(request.query_params))
    return build_json_response(
        await exporting.get_checkpoint(db, await exporting.get_exportable_project(db, user, project_id), query.since)
    )


@router.get("/projects/{project_id}/export/log", responses=_describe_media_type(_JSON_LINES))
async def export_log(request: Request, user: CurrentUser, project_id: str) -> Response:
    """The checkpoint and every entry, to verify events that are stored elsewhere."""
    db = get_context(request).db
    project = await exporting.get_exportable_project(db, user, project_id)
    return build_download_response(await exporting.export_log(db, project), _JSON_LINES, f"{project.id}-log.jsonl")


@router.get(
    "/projects/{project_id}/export/events",
    responses=_describe_media_type(_JSON_LINES),
    openapi_extra=describe_query(EventsQuery),
)
async def export_events(request: Request, user: CurrentUser, project_id: str) -> Response:
    """The events that occurred in the period and their chains' earlier events, with a proof that none is missing."""
    ctx, query = get_context(request), EventsQuery.parse(dict(request.query_params))
    project = await exporting.get_exportable_project(ctx.db, user, project_id)
    export = await period_export.export_events(ctx.db, ctx.outbound, user, project, query)
    chunks = export.iter_chunks() if isinstance(export, PeriodExport) else export
    return build_download_response(chunks, _JSON_LINES, f"{project.id}-events.jsonl")


@router.get(
    "/projects/{project_id}/export/decisions",
    responses=_describe_media_type("text/csv"),
    openapi_extra=describe_query(PeriodParameters),
)
async def export_decisions(request: Request, user: CurrentUser, project_id: str) -> Response:
    """The decisions that were made in the period."""
    db, query = get_context(request).db, PeriodParameters.parse(dict(request.query_params))
    project = await exporting.get_exportable_project(db, user, project_id)
    chunks = decisions_csv.stream_csv(db, project.id, query.resolve_period(get_time_ms()))
    return build_download_response(chunks, "text/csv", f"{project.id}-decisions.csv")


@router.get("/audit/archive", responses=_describe_media_type(_ZIP), openapi_extra=describe_query(AuditQuery))
async def download_audit_archive(request: Request, user: CurrentUser) -> Response:
    """A period's evidence, with a CSV, a report and their signed manifest. Filters narrow the CSV and the report."""
    query = AuditQuery.parse_items(request.query_params.multi_items())
    archive = await audit_archive.open_archive(get_context(request), user, query)
    return build_download_response(archive.chunks, _ZIP, archive.filename)


@router.get("/approvals/{approval_id}/bundle", response_model=JsonObject, openapi_extra=describe_query(ProofQuery))
async def export_bundle(request: Request, user: CurrentUser, approval_id: str) -> Response:
    """One approval's events, their inclusion proofs and the checkpoint."""
    ctx, query = get_context(request), ProofQuery.parse(dict(request.query_params))
    return build_json_response(await exporting.export_bundle(ctx.db, ctx.outbound, user, approval_id, query.since))
