"""Compares a request's tool definition with the baseline of its project, server and tool."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from sayso.domain.rules import RuleResult
from sayso.protocol.edits import is_same_json
from sayso.protocol.envelope import Envelope, ToolDefinition
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.markers import truncate_between_markers

MAX_CHANGES = 30
_MAX_KEY_LENGTH = 100

DefinitionStatus = Literal["new", "unchanged", "changed"]


class Baseline(NamedTuple):
    """The definition that a user approved last or, until a user approves one, the first that a rule accepted."""

    sha256: str
    approval_id: str  # The approval whose envelope holds the definition.
    is_user_approved: bool


class DefinitionChange(NamedTuple):
    path: str
    kind: Literal["added", "removed", "changed"]
    before: Any
    after: Any


class DefinitionComparison(msgspec.Struct, frozen=True):
    sha256: str
    status: DefinitionStatus | None  # None unless the approval is undecided.
    baseline: Baseline | None = None
    # The baseline's definition and the request's. None unless they differ, or if the baseline's approval is erased.
    definitions: tuple[JsonObject, JsonObject] | None = None
    redacted_definitions: tuple[JsonObject, JsonObject] | None = None
    byte_count: int = 0  # The size of the baseline's request, if it was loaded.

    def list_changes(self) -> tuple[list[DefinitionChange], bool]:
        """Return the first MAX_CHANGES changes, and whether there are more.

        The real values are compared, because two secrets of one length have the same marker.
        """
        if self.definitions is None:
            return [], False
        displayed_definitions = self.redacted_definitions or self.definitions
        changes = list(islice(_iter_changes("", *self.definitions, *displayed_definitions), MAX_CHANGES + 1))
        return changes[:MAX_CHANGES], len(changes) > MAX_CHANGES


def classify_definition(tool: ToolDefinition, baseline: Baseline | None) -> DefinitionStatus:
    if baseline and baseline.sha256 != tool.sha256:
        return "changed"
    return "unchanged" if baseline and baseline.is_user_approved else "new"


def apply_baseline(rule_result: RuleResult, envelope: Envelope, baseline: Baseline | None) -> RuleResult:
    """Remove an accept verdict if the definition differs from `baseline`: the rule's author has not seen the change."""
    tool = envelope.tool_definition
    if rule_result.verdict != "accept" or tool is None or classify_definition(tool, baseline) != "changed":
        return rule_result
    reason = f"The rule “{rule_result.routing.rule}” would accept this, but the tool's definition has changed."
    return rule_result._replace(verdict=None, routing=replace(rule_result.routing, review_reason=reason))


def _iter_changes(
    prefix: str, before: JsonObject, after: JsonObject, displayed_before: JsonObject, displayed_after: JsonObject
) -> Iterator[DefinitionChange]:
    """A displayed object has the same members in the same order as the real one, but their keys can be redacted."""
    old_members = dict(zip(before, displayed_before.items(), strict=True))
    new_members = dict(zip(after, displayed_after.items(), strict=True))
    # `description` comes first, so that many changes to a schema cannot push it past MAX_CHANGES.
    for key in sorted(after | before, key=lambda key: key != "description"):
        displayed_key = (new_members.get(key) or old_members[key])[0]
        truncated_key = truncate_between_markers(displayed_key, _MAX_KEY_LENGTH)
        path = prefix + truncated_key + ("" if truncated_key == displayed_key else "…")
        if key not in before:
            yield DefinitionChange(path, "added", None, new_members[key][1])
        elif key not in after:
            yield DefinitionChange(path, "removed", old_members[key][1], None)
        elif isinstance(before[key], dict) and isinstance(after[key], dict):
            yield from _iter_changes(f"{path}.", before[key], after[key], old_members[key][1], new_members[key][1])
        elif not is_same_json(before[key], after[key]):
            yield DefinitionChange(path, "changed", old_members[key][1], new_members[key][1])
