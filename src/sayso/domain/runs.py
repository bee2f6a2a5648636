"""A run: the approvals of one project that have the same run id from their agent."""

import hashlib
from typing import Annotated

import msgspec
from pydantic import Field

from sayso.domain.approval import Status
from sayso.domain.usability import Hold
from sayso.protocol.envelope import APPROVING, Verdict
from sayso.protocol.executions import ExecutionStatus
from sayso.protocol.ids import build_id_pattern
from sayso.protocol.models import Query

PAGE_SIZE = 100
MAX_TOTALED_APPROVALS = 10_000


class RunQuery(Query):
    start: Annotated[str, Field(pattern=build_id_pattern("apr"))] | None = None  # The first approval of the page.


class RunEntry(msgspec.Struct, frozen=True):
    id: str
    status: Status
    action_name: str
    preview: str  # Of the args after any edit.
    created_at: int
    verdict: Verdict | None
    decider: str | None
    decided_at: int | None
    edited_keys: list[str]
    execution: ExecutionStatus | None
    reported_at: int | None
    hold: Hold | None


class RunPage(msgspec.Struct, frozen=True):
    """Each `_start` is the id of another page's first approval, or None if there is no page in that direction."""

    entries: list[RunEntry]
    first_start: str | None
    previous_start: str | None
    next_start: str | None
    last_start: str | None


class RunTotals(msgspec.Struct):
    request_count: int = 0
    waiting_count: int = 0
    approved_count: int = 0
    not_approved_count: int = 0  # Includes expired requests and revoked approvals.
    execution_counts: dict[ExecutionStatus, int] = {}
    is_partial: bool = False  # Only the latest MAX_TOTALED_APPROVALS are counted.

    def add_group(self, status: Status, verdict: Verdict | None, execution: ExecutionStatus | None, count: int) -> None:
        self.request_count += count
        if status == "pending":
            self.waiting_count += count
        elif verdict in APPROVING and status != "cancelled":
            self.approved_count += count
        else:
            self.not_approved_count += count
        if execution:
            self.execution_counts[execution] = self.execution_counts.get(execution, 0) + count


def compute_run_key(run_id: str) -> int:
    """Hash `run_id` to 63 bits. It is stored, so it must not change. Queries check project access separately."""
    return int.from_bytes(hashlib.sha256(run_id.encode()).digest()[:8]) >> 1
