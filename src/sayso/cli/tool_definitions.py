"""What `sayso show` prints about a tool's definition, and the check that a changed one was seen."""

from collections.abc import Iterator
from typing import Any

from sayso.protocol.invisible import format_json

_SHORT_HASH_LENGTH = 16
_MAX_DESCRIPTION_LENGTH = 2000


def describe_tool(approval: dict[str, Any]) -> Iterator[str]:
    """Values are printed as JSON, so that the server's text cannot forge a line."""
    if not (comparison := approval.get("toolDefinition")):
        return
    tool = approval["envelope"]["toolDefinition"]
    yield f"Tool server: {format_json(tool['server'])}"
    if isinstance(description := tool["definition"].get("description"), str):
        suffix = "… (--json prints the rest)" if len(description) > _MAX_DESCRIPTION_LENGTH else ""
        yield f"Tool description: {format_json(description[:_MAX_DESCRIPTION_LENGTH])}{suffix}"
    if comparison["status"] == "new":
        yield "This tool is new: nobody has approved it from this server in this project before."
    elif comparison["status"] == "changed":
        yield f"WARNING: the tool's definition has changed since {comparison['baseline']['approvalId']}."
        for change in comparison["changes"]:
            values = " -> ".join(format_json(change[side]) for side in ("before", "after") if side in change)
            yield f"  {change['kind']} {format_json(change['path'])}: {values}"
        if comparison["hasMoreChanges"] or not comparison["changes"]:
            yield "  Not all changes can be listed. --json prints the whole definition."
        yield f"To approve it, decide with --seen-definition {comparison['sha256'][:_SHORT_HASH_LENGTH]}"


def require_seen_definition(approval: dict[str, Any], seen_hash: str | None) -> None:
    comparison = approval.get("toolDefinition")
    if comparison and comparison["status"] == "changed":
        definition_hash = comparison["sha256"]
        if (seen_hash or "").strip().lower() not in (definition_hash, definition_hash[:_SHORT_HASH_LENGTH]):
            raise ValueError(
                "The tool's definition has changed. Review it with `sayso show`, then pass its --seen-definition."
            )
