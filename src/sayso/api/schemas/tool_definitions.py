"""The comparison of a tool definition with its baseline, in an approval's detail."""

from typing import Any, Literal, NotRequired, TypedDict

from sayso.domain.tool_definitions import DefinitionChange, DefinitionComparison, DefinitionStatus


class BaselineView(TypedDict):
    sha256: str
    approvalId: str
    userApproved: bool


class DefinitionChangeView(TypedDict):
    path: str
    kind: Literal["added", "removed", "changed"]
    before: NotRequired[Any]
    after: NotRequired[Any]


class ToolDefinitionView(TypedDict):
    """`status` and `baseline` are null unless the approval is undecided."""

    sha256: str
    status: DefinitionStatus | None
    baseline: BaselineView | None
    changes: list[DefinitionChangeView]
    hasMoreChanges: bool


def serialize_comparison(comparison: DefinitionComparison) -> ToolDefinitionView:
    baseline, (changes, has_more_changes) = comparison.baseline, comparison.list_changes()
    return ToolDefinitionView(
        sha256=comparison.sha256,
        status=comparison.status,
        baseline=BaselineView(
            sha256=baseline.sha256, approvalId=baseline.approval_id, userApproved=baseline.is_user_approved
        )
        if baseline
        else None,
        changes=list(map(_serialize_change, changes)),
        hasMoreChanges=has_more_changes,
    )


def _serialize_change(change: DefinitionChange) -> DefinitionChangeView:
    view = DefinitionChangeView(path=change.path, kind=change.kind)
    if change.kind != "added":
        view["before"] = change.before
    if change.kind != "removed":
        view["after"] = change.after
    return view
