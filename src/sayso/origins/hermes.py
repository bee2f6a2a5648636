"""Hermes Agent: a command that needs approval, or a kanban task that is blocked."""

from typing import Annotated, Literal

from sayso.origins.base import Id, Reading, ServerSettings, required
from sayso.origins.callback import CallbackFields, CallbackOrigin
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import CaseInsensitive, Name, remove_nulls


class HermesFields(CallbackFields):
    kind: Annotated[Literal["command", "kanban"], CaseInsensitive] = "command"
    run_id: Id | None = None
    request_id: Id | None = None
    session_key: Id | None = None
    command: str | None = None
    description: str | None = None
    pattern_key: Name | None = None
    surface: Name | None = None
    task_id: Id | None = None
    profile_name: Name | None = None
    kanban_status: Name | None = None
    reason: str | None = None
    block_kind: Name | None = None


class Hermes(CallbackOrigin[HermesFields]):
    name = "hermes"
    title = "Hermes Agent"
    snippet = "hermes plugins enable sayso\nhermes sayso watch"
    fields = HermesFields
    aliases = frozenset({"command", "description", "reason"})

    def read(self, fields: HermesFields, settings: ServerSettings) -> Reading:
        run_id = fields.run_id or fields.request_id or fields.session_key or fields.task_id
        return Reading(
            required(run_id, "runId", "(or requestId or sessionKey)"),
            fields.step_id,
            address=fields.address,
            group=fields.group,
            defaults=_build_kanban_defaults(fields) if fields.kind == "kanban" else _build_command_defaults(fields),
            details={"Kind": fields.kind, "Profile": fields.profile_name},
        )


def _build_command_defaults(fields: HermesFields) -> JsonObject:
    args = {
        "command": fields.command,
        "description": fields.description,
        "patternKey": fields.pattern_key,
        "surface": fields.surface,
        "sessionKey": fields.session_key,
    }
    return {"action": {"name": fields.pattern_key or "hermes-approval", "args": remove_nulls(args)}}


def _build_kanban_defaults(fields: HermesFields) -> JsonObject:
    args = {
        "taskId": fields.task_id,
        "profileName": fields.profile_name,
        "kanbanStatus": fields.kanban_status,
        "reason": fields.reason,
        "blockKind": fields.block_kind,
    }
    name = "kanban-review" if fields.kanban_status == "review" else "kanban-block"
    return {"action": {"name": name, "args": remove_nulls(args)}, "allowedActions": {"respond": True}}
