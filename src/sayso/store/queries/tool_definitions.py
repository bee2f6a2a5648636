"""The baseline definition of each tool. Only its hash is stored here, so erasing its approval erases its text."""

import hashlib
from typing import Any

from sqlalchemy import bindparam, delete, select, update

from sayso.domain.approval import Approval
from sayso.domain.tool_definitions import Baseline, DefinitionComparison, DefinitionStatus, classify_definition
from sayso.protocol.envelope import Envelope, ToolDefinition
from sayso.protocol.exact_json import dumps
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Insert, InsertInto, Statement, bind_columns
from sayso.store.queries import approvals
from sayso.store.tables import tool_baselines

_columns = tool_baselines.c
_VALUE_NAMES = ("sha256", "approval_id", "approved_at")
_this_tool = (_columns.project_id == bindparam("project"), _columns.tool_key == bindparam("key"))
_is_from_approval = _columns.approval_id == bindparam("source_id")
_new_row: dict[str, Any] = {"project_id": bindparam("project"), "tool_key": bindparam("key")} | bind_columns(
    *_VALUE_NAMES
)


def _build_upsert(insert: InsertInto) -> Insert:
    statement = insert(tool_baselines).values(_new_row)
    values = {name: statement.excluded[name] for name in _VALUE_NAMES}
    previous_values = {f"previous_{name}": _columns[name] for name in _VALUE_NAMES}
    return statement.on_conflict_do_update(index_elements=tool_baselines.primary_key, set_=values | previous_values)


_GET = Statement(select(*(_columns[name] for name in _VALUE_NAMES)).where(*_this_tool))
_INSERT_IF_ABSENT = Statement(lambda insert: insert(tool_baselines).values(_new_row).on_conflict_do_nothing())
_UPSERT = Statement(_build_upsert)
_DELETE_IF_FIRST = Statement(
    delete(tool_baselines).where(*_this_tool, _is_from_approval, _columns.previous_sha256.is_(None))
)
_RESTORE_PREVIOUS = Statement(
    update(tool_baselines)
    .where(*_this_tool, _is_from_approval)
    .values({name: _columns[f"previous_{name}"] for name in _VALUE_NAMES})
)


def _compute_tool_key(envelope: Envelope, tool: ToolDefinition) -> bytes:
    return hashlib.sha256(dumps([tool.server, envelope.action.name])).digest()


def get_baseline(tx: Transaction, project_id: str, envelope: Envelope, tool: ToolDefinition) -> Baseline | None:
    row = tx.fetch_one(_GET, project=project_id, key=_compute_tool_key(envelope, tool))
    return Baseline(row[0], row[1], row[2] is not None) if row else None


def save_baseline(tx: Transaction, project_id: str, approval_id: str, envelope: Envelope, *, is_by_user: bool) -> None:
    """Make the definition in `envelope`, if any, the baseline. Only a user's approval replaces an existing one."""
    if tool := envelope.tool_definition:
        tx.execute(
            _UPSERT if is_by_user else _INSERT_IF_ABSENT,
            project=project_id,
            key=_compute_tool_key(envelope, tool),
            sha256=tool.sha256,
            approval_id=approval_id,
            approved_at=tx.now if is_by_user else None,
        )


def revert_baseline(tx: Transaction, approval: Approval) -> None:
    """Undo `save_baseline` for `approval`, unless a later approval has replaced the baseline."""
    if tool := approval.envelope.tool_definition:
        key = _compute_tool_key(approval.envelope, tool)
        for statement in (_DELETE_IF_FIRST, _RESTORE_PREVIOUS):
            tx.execute(statement, project=approval.project_id, key=key, source_id=approval.id)


def get_definition_status(tx: Transaction, approval: Approval) -> DefinitionStatus | None:
    """Return None unless `approval` is undecided and has a tool definition."""
    if (tool := approval.envelope.tool_definition) is None or not approval.is_undecided(tx.now):
        return None
    return classify_definition(tool, get_baseline(tx, approval.project_id, approval.envelope, tool))


def compare_definition(tx: Transaction, approval: Approval) -> DefinitionComparison | None:
    """Like `get_definition_status`, but also load the baseline's definition if it differs."""
    if (tool := approval.envelope.tool_definition) is None:
        return None
    if not approval.is_undecided(tx.now):
        return DefinitionComparison(tool.sha256, None)
    baseline = get_baseline(tx, approval.project_id, approval.envelope, tool)
    status = classify_definition(tool, baseline)
    source = approvals.get_approval(tx, baseline.approval_id) if baseline and status == "changed" else None
    if source and (previous_tool := source.approval.envelope.tool_definition):
        definitions, byte_count = (previous_tool.definition, tool.definition), source.approval.request.byte_count
        return DefinitionComparison(tool.sha256, status, baseline, definitions, byte_count=byte_count)
    return DefinitionComparison(tool.sha256, status, baseline)
