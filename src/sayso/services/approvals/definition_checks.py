"""Keeps a changed tool definition from being approved by a rule, or by a user to whom the change is not shown."""

from sayso.domain.approval import Approval
from sayso.domain.rules import RuleResult
from sayso.domain.tool_definitions import apply_baseline
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import ForbiddenError
from sayso.store.engine.database import Transaction
from sayso.store.queries import tool_definitions


def check_rule_result(
    tx: Transaction, project_id: str, approval_id: str, envelope: Envelope, rule_result: RuleResult
) -> RuleResult:
    """Return `rule_result`, without its accept verdict if the definition has changed. This is one primary key read."""
    if rule_result.verdict != "accept" or (tool := envelope.tool_definition) is None:
        return rule_result
    baseline = tool_definitions.get_baseline(tx, project_id, envelope, tool)
    if baseline is None:
        # Without a baseline, a tool that only rules accept could change unnoticed.
        tool_definitions.save_baseline(tx, project_id, approval_id, envelope, is_by_user=False)
    return apply_baseline(rule_result, envelope, baseline)


def require_unchanged_definition(tx: Transaction, approval: Approval) -> None:
    if tool_definitions.get_definition_status(tx, approval) == "changed":
        message = "The tool's definition has changed. Open the request to review the change and accept it."
        raise ForbiddenError(message, code="definition_changed")


def record_user_decision(tx: Transaction, approval: Approval) -> None:
    """Call this after a vote. The definition becomes the baseline once the quorum has approved."""
    if approval.decision and approval.decision.approves:
        tool_definitions.save_baseline(tx, approval.project_id, approval.id, approval.envelope, is_by_user=True)


def record_user_cancellation(tx: Transaction, approval: Approval) -> None:
    """Revoking a user's approval also withdraws the approval of its definition."""
    if approval.decision and approval.decision.by.kind != "service":
        tool_definitions.revert_baseline(tx, approval)
