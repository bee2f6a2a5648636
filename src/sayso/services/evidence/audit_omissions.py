"""Finds what a period export omits, by reading its records, so that the report states what the verifier will see."""

from collections.abc import AsyncIterator

from sayso.evidence.configuration_events import ConfigurationEvent
from sayso.evidence.period_records import EntriesRecord, OmissionRecord, parse_period_record
from sayso.protocol.exact_json import try_decode
from sayso.services.evidence.audit_summary import AuditSummary, ExceptionType, ReportItem
from sayso.services.evidence.period_export import PeriodExport

_RECORD_PREFIXES = (b'{"record":"entries"', b'{"record":"omission"')
_CHAIN_EXCEPTIONS = {
    "erased": (ExceptionType.ERASURE, "The evidence has a signed statement in place of its events."),
    "withheld": (ExceptionType.WITHHELD, "It holds a redacted secret. An export by a reviewer includes its events."),
}


async def iter_summarized_chunks(export: PeriodExport, project_id: str, summary: AuditSummary) -> AsyncIterator[bytes]:
    """Yield the chunks of `export`, and add its omissions and gaps to `summary`."""
    next_index = export.header.first_index
    erasure_details: dict[str, str] = {}
    async for chunk in export.iter_chunks():
        for line in chunk.split(b"\n"):
            match parse_period_record(line) if line.startswith(_RECORD_PREFIXES) else None:
                case EntriesRecord(first=first, entries=entries):
                    _add_missing_entries(summary, project_id, range(next_index, first))
                    next_index = first + len(entries)
                case OmissionRecord() as record:
                    _add_omission(summary, project_id, record)
                case None if b'"event_type":"content_erased"' in line:
                    erasure_details |= _describe_requested_erasure(line)
        yield chunk
    _add_missing_entries(summary, project_id, range(next_index, export.header.end_index))
    # An erasure after the period is not among the report's configuration changes, so its approval's item describes it.
    erasures = summary.exceptions[ExceptionType.ERASURE]
    erasures.items = [
        item._replace(detail=erasure_details.get(item.approval_id, item.detail)) for item in erasures.items
    ]


def _describe_requested_erasure(line: bytes) -> dict[str, str]:
    """Return the description by approval id. It is empty unless `line` is the event of an erasure on request."""
    event = try_decode(line, ConfigurationEvent)
    if not (event and event.actor and event.data.get("cause") == "request"):
        return {}
    override = ", overriding the retention" if event.data["overrides_retention"] else ""
    detail = f"Erased by {event.actor.display} at {event.occurred_at}{override}. Reason: {event.data['reason']}"
    return dict.fromkeys(event.data["approval_ids"], detail)


def _add_missing_entries(summary: AuditSummary, project_id: str, indexes: range) -> None:
    for index in indexes:
        detail = f"Entry {index} of the signed log was deleted from the database."
        summary.exceptions[ExceptionType.GAP].append(ReportItem(None, project_id, detail=detail))


def _add_omission(summary: AuditSummary, project_id: str, record: OmissionRecord) -> None:
    if record.reason == "external":
        summary.external_counts[project_id] += len(record.entries)
    for entry in record.entries:
        if record.reason == "missing":
            detail = f"Event {entry.seq} of its chain was lost or altered in the database or the sink."
            summary.exceptions[ExceptionType.GAP].append(ReportItem(None, project_id, entry.approval_id, detail=detail))
        elif record.reason in _CHAIN_EXCEPTIONS and entry.seq == 1:  # Count each chain once.
            exception_type, detail = _CHAIN_EXCEPTIONS[record.reason]
            summary.exceptions[exception_type].append(ReportItem(None, project_id, entry.approval_id, detail=detail))
