"""What is known about the execution of an approved action."""

from typing import NamedTuple

from sayso.domain import usability
from sayso.domain.usability import ApprovalState
from sayso.protocol.envelope import APPROVING
from sayso.protocol.executions import ExecutionStatus


class ConsumeRequest(NamedTuple):
    key: str | None  # Identifies one attempt to act. Its retries have the same key.
    expects_result: bool


def get_execution_status(approval: ApprovalState) -> ExecutionStatus | None:
    """Return None if no result is expected: the approval is unused, or its client does not report results."""
    progress = approval.progress
    if progress.execution:
        return progress.execution.status
    if not progress.expects_result or approval.verdict not in APPROVING:
        return None
    return "unknown" if progress.consumed_at is not None or usability.is_delivered(approval) else None
