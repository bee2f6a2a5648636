"""Builds a decision's CSV row from the stored approval, so that it needs no event bodies and works with every sink."""

from collections.abc import Iterator, Sequence

import msgspec

from sayso.domain.approval import Approval
from sayso.domain.redaction import Redactor
from sayso.evidence.decision_rows import ERASABLE_COLUMNS, REDACTABLE_COLUMNS, DecisionRow, build_row
from sayso.evidence.events import build_vote_oversight
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.times import to_iso
from sayso.store.queries.audit import EventHeader


def build_approval_row(approval: Approval, chain: Sequence[EventHeader]) -> DecisionRow | None:
    """Return the row as of the last event of `chain`, or None if there was no decision by then. It is not redacted."""
    if (row := build_row(list(_rebuild_events(approval, chain)))) is None:
        return None
    progress = approval.progress
    if progress.expects_result and row["used_at"] and not row["execution"]:
        row["execution"] = "unknown"
    if progress.is_erased:
        row |= dict.fromkeys(ERASABLE_COLUMNS, "") | {"erased": "true"}
    return row


def _rebuild_events(approval: Approval, chain: Sequence[EventHeader]) -> Iterator[JsonObject]:
    """Yield each event with the members that `build_row` reads. `build_event` would also hash the args every time."""
    progress, votes = approval.progress, iter(approval.progress.votes)
    for header in chain:
        event: JsonObject = {"event_type": header.event_type, "occurred_at": to_iso(header.occurred_at)}
        match header.event_type:
            case "voted":
                event["oversight"] = build_vote_oversight(next(votes))
            case "decided":
                event |= _rebuild_decided_members(approval)
            case "cancelled" if progress.cancellation:
                event["oversight"] = {"decidedBy": msgspec.structs.asdict(progress.cancellation.by)}
            case "executed":
                event["execution"] = msgspec.to_builtins(progress.execution)
        yield event


def _rebuild_decided_members(approval: Approval) -> JsonObject:
    envelope, decision = approval.envelope, approval.decision
    if decision is None:
        raise ValueError(f"{approval.id} has a decided event and no decision")
    edit = {"delta": decision.delta, "final_sha256": decision.final_sha256}
    return {
        "approval_id": approval.id,
        "origin": {"projectId": approval.project_id, "runId": approval.request.pause.run_id},
        "agent": {"agentId": envelope.agent_id},
        "projectKey": msgspec.to_builtins(approval.progress.project_key) or {},
        "system": {"systemId": envelope.system_id},
        "policy": {"policyId": envelope.policy_id, "riskTier": envelope.risk_tier},
        "routing": {"rule": approval.progress.routing.rule, "rulesVersion": approval.progress.routing.version},
        "action": {"name": envelope.action.name, "args": envelope.action.args, **edit},
        "oversight": build_vote_oversight(decision),
    }


def redact_row(row: DecisionRow, approval: Approval, redactor: Redactor) -> DecisionRow:
    """Return `row` without secrets. Its `redacted` cell lists the columns that were changed."""
    args, decision = approval.envelope.action.args, approval.decision
    cells = {"args": dumps(redactor.redact_value(args)).decode()}
    if decision:
        cells["changes"] = dumps(redactor.redact_delta(args, decision.delta)).decode() if decision.delta else ""
        cells["response"] = redactor.redact_response(decision.response, decision.has_response_data) or ""
    changed_cells = {
        column: cell
        for column in REDACTABLE_COLUMNS
        if row[column]
        and (cell := cells[column] if column in cells else redactor.redact_text(row[column])) != row[column]
        and "⟦" in cell  # Otherwise only the formatting of a typed answer's numbers differs.
    }
    return row | changed_cells | {"redacted": " ".join(changed_cells)}
