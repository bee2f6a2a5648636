"""Builds copies of values and approvals for display, with markers in place of their secrets.

A copy must never be stored, hashed, evaluated by a rule or returned to the agent.
"""

import json
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from sayso.domain.approval import Approval, Pause
from sayso.domain.attempt import Attempt
from sayso.domain.condition_secrets import find_condition_secrets
from sayso.domain.project import Project
from sayso.domain.retries import RetryState
from sayso.domain.routing import Routing
from sayso.domain.secret_matching import NameType, Span
from sayso.protocol.changes import Change, list_nested_changes
from sayso.protocol.decisions import Decision
from sayso.protocol.envelope import Envelope
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.grants import GrantScope
from sayso.protocol.markers import escape_imitations, format_plain_marker, format_tagged_marker, has_imitation
from sayso.protocol.models import ApiModel


class Redactor:
    """Redacts by the settings of `project`. With `for_page`, it emits the tagged markers that only templates render."""

    def __init__(self, project: Project, *, for_page: bool = False) -> None:
        self.secret_count = 0
        self._matcher = project.config.secret_matcher
        self._format_marker = format_tagged_marker if for_page else format_plain_marker
        self._escape = str if for_page else escape_imitations
        # The rows of a large value repeat their keys. It holds the type of each key that needs no redaction.
        self._plain_key_types: dict[str, NameType] = {}

    def may_change(self, json_text: str) -> bool:
        """A quick check. If it is False, redaction leaves every value in `json_text` as it is."""
        return self._matcher.may_match(json_text) or has_imitation(json_text)

    def redact_text(self, text: str, name_type: NameType = NameType.ORDINARY) -> str:
        return self._replace_spans(text, self._matcher.find_secrets(text, name_type))

    def redact_condition(self, condition: str) -> str:
        return self._replace_spans(condition, find_condition_secrets(self._matcher, condition))

    def _replace_spans(self, text: str, spans: list[Span]) -> str:
        if not spans:
            return self._escape(text)
        self.secret_count += len(spans)
        parts: list[str] = []
        index = 0
        for start, end in spans:
            parts += self._escape(text[index:start]), self._format_marker(end - start)
            index = end
        return "".join(parts) + self._escape(text[index:])

    def redact_optional(self, text: str | None) -> str | None:
        return text and self.redact_text(text)

    def redact_value(self, value: Any, name_type: NameType = NameType.ORDINARY) -> Any:
        """Redact a JSON value. Its structure stays visible: only strings and numbers are replaced."""
        if isinstance(value, str):
            return self.redact_text(value, name_type)
        if isinstance(value, dict):
            return self._redact_object(value, name_type)
        if isinstance(value, list):
            return [self.redact_value(element, name_type) for element in value]
        if name_type is NameType.ORDINARY:
            return value
        is_secret_number = name_type is NameType.LISTED or (name_type is NameType.PASSWORD and value not in (0, 1))
        if is_secret_number and type(value) in (int, float):
            return self.redact_text(str(value), NameType.LISTED)
        return value

    def _redact_object(self, members: JsonObject, parent_type: NameType) -> JsonObject:
        redacted: JsonObject = {}
        for key, value in members.items():
            redacted_key = key
            if (key_type := self._plain_key_types.get(key)) is None:
                secret_count = self.secret_count
                key_type, redacted_key = self._matcher.classify_name(key), self.redact_text(key)
                if redacted_key == key and secret_count == self.secret_count:
                    self._plain_key_types[key] = key_type
            name_type = parent_type if parent_type is NameType.LISTED else key_type
            if key == "value" and name_type is NameType.ORDINARY:
                # As in {"name": "DB_PASSWORD", "value": …} and {"password": {"value": …}}.
                label = members.get("name", members.get("key"))
                name_type = self._matcher.classify_name(label) if isinstance(label, str) else parent_type
            while redacted_key in redacted:  # Two secrets of one length have the same marker.
                redacted_key += f" ({len(redacted) + 1})"
            redacted[redacted_key] = self.redact_value(value, name_type)
        return redacted

    def redact_delta(self, args: JsonObject, delta: JsonObject) -> JsonObject:
        """Redact `delta` as a part of the merged args, because a sibling can make a value a secret."""
        merged, redacted_args = args | delta, self.redact_value(args)
        redacted_items = dict(zip(merged, self.redact_value(merged).items(), strict=True))
        proposed_leaves = set(_iter_leaf_pairs(args, redacted_args))
        proposed_texts = {text for _, text in proposed_leaves}

        def mark_edits(value: Any, redacted: Any) -> Any:
            """A new secret of the old one's length has the same marker, so its edit would not be visible."""
            if isinstance(value, dict):
                return dict(zip(redacted, map(mark_edits, value.values(), redacted.values()), strict=True))
            if isinstance(value, list):
                return list(map(mark_edits, value, redacted))
            is_hidden_edit = redacted in proposed_texts and (value, redacted) not in proposed_leaves
            return f"{redacted} (edited)" if is_hidden_edit else redacted

        return {redacted_items[key][0]: mark_edits(value, redacted_items[key][1]) for key, value in delta.items()}

    def _redact_field(self, value: Any) -> Any:
        """One scan of a container's JSON is much cheaper than a walk over its members."""
        return self.redact_value(value) if isinstance(value, str) or self.may_change(dumps(value).decode()) else value

    def _redact_fields[Model: ApiModel](self, model: Model, *names: str) -> Model:
        changes = {
            name: redacted
            for name in names
            if (value := getattr(model, name)) and (redacted := self._redact_field(value)) != value
        }
        return model.model_copy(update=changes) if changes else model

    def redact_searchable_fields(self, envelope: Envelope) -> Envelope:
        """Redact only what a listing contains, which keeps the creation of an approval cheap."""
        redacted = self._redact_fields(envelope, "context_markdown", "agent_id", "tool_name")
        action = self._redact_fields(envelope.action, "name", "args")
        return redacted if action is envelope.action else redacted.model_copy(update={"action": action})

    def redact_envelope(self, envelope: Envelope) -> Envelope:
        envelope = self._redact_fields(self.redact_searchable_fields(envelope), "metadata", "policy_rationale")
        envelope = self._redact_fields(envelope, "display")
        update: JsonObject = {}
        if envelope.external_urls:
            update["external_urls"] = [self._redact_fields(link, "url", "label") for link in envelope.external_urls]
        if envelope.tool_definition:
            update["tool_definition"] = self._redact_fields(envelope.tool_definition, "server", "definition")
        if envelope.attachments:
            update["attachments"] = [self._redact_fields(file, "url", "name") for file in envelope.attachments]
        return envelope.model_copy(update=update)

    def redact_decision(self, decision: Decision, args: JsonObject) -> Decision:
        return replace(
            decision,
            delta=decision.delta and self.redact_delta(args, decision.delta),
            edit_reason_text=self.redact_optional(decision.edit_reason_text),
            response=self.redact_response(decision.response, decision.has_response_data),
            reason=self.redact_optional(decision.reason),
            grant=decision.grant and self.redact_grant_scope(decision.grant),
        )

    def redact_response(self, response: str | None, is_json: bool) -> str | None:
        """Redact a typed answer as a value, so that its keys identify secrets and it stays valid JSON."""
        if response and is_json:
            return json.dumps(self.redact_value(json.loads(response)), ensure_ascii=False, separators=(",", ":"))
        return self.redact_optional(response)

    def redact_command(self, command: str) -> str:
        """Redact `command` as the arg of that name, which a project can list as a secret."""
        return self.redact_text(command, self._matcher.classify_name("command"))

    def redact_grant_scope(self, scope: GrantScope) -> GrantScope:
        return replace(scope, command_prefix=scope.command_prefix and self.redact_command(scope.command_prefix))

    def redact_pause(self, pause: Pause) -> Pause:
        return replace(
            pause,
            run_id=self.redact_text(pause.run_id),
            step_id=self.redact_optional(pause.step_id),
            details=self.redact_value(pause.details),
        )

    def redact_routing(self, routing: Routing) -> Routing:
        """The error of a failed rule can quote an arg."""
        return replace(routing, review_reason=self.redact_optional(routing.review_reason))

    def _redact_attempt(self, attempt: Attempt) -> Attempt:
        """An origin's response can quote the args."""
        result = attempt.result
        error, body = self.redact_optional(result.error), self.redact_optional(result.body)
        return replace(attempt, result=replace(result, error=error, body=body))

    def _redact_retries(self, retries: RetryState | None) -> RetryState | None:
        return retries and replace(retries, error=self.redact_text(retries.error))

    def redact_approval(self, approval: Approval) -> Approval:
        request, progress, args = approval.request, approval.progress, approval.envelope.action.args
        cancellation, execution = progress.cancellation, progress.execution
        progress = replace(
            progress,
            execution=execution
            and replace(
                execution, summary=self.redact_optional(execution.summary), url=self.redact_optional(execution.url)
            ),
            votes=tuple(self.redact_decision(vote, args) for vote in progress.votes),
            reroutes=tuple(replace(item, reason=self.redact_text(item.reason)) for item in progress.reroutes),
            attempts=tuple(map(self._redact_attempt, progress.attempts)),
            resume_retries=self._redact_retries(progress.resume_retries),
            evidence_retries=self._redact_retries(progress.evidence_retries),
            cancellation=cancellation and replace(cancellation, reason=self.redact_optional(cancellation.reason)),
            routing=self.redact_routing(progress.routing),
        )
        request = replace(
            request, decoded_envelope=self.redact_envelope(approval.envelope), pause=self.redact_pause(request.pause)
        )
        decision = approval.decision and self.redact_decision(approval.decision, args)
        return replace(approval, request=request, decision=decision, progress=progress)


def _iter_leaf_pairs(value: Any, redacted: Any) -> Iterator[tuple[object, object]]:
    """Yield each string or number of `value` that was redacted, with its replacement."""
    if isinstance(value, dict):
        yield from _iter_leaf_pairs(list(value.values()), list(redacted.values()))
    elif isinstance(value, list):
        for pair in zip(value, redacted, strict=True):
            yield from _iter_leaf_pairs(*pair)
    elif value != redacted:
        yield value, redacted


def list_displayed_changes(approval: Approval, displayed: Approval) -> list[Change]:
    """Return the nested changes of the current edit, with the values of `displayed`: `approval` or a redacted copy."""
    edit, displayed_edit = approval.decision or approval.proposed_edit, displayed.decision or displayed.proposed_edit
    if not (edit and edit.delta and displayed_edit):
        return []
    specs, args = approval.envelope.editable_fields or {}, approval.envelope.action.args
    return list_nested_changes(specs, args, edit.delta, displayed.envelope.action.args, displayed_edit.delta)


def has_secrets(project: Project, approval: Approval) -> bool:
    redactor = Redactor(project)
    redactor.redact_approval(approval)
    return redactor.secret_count > 0


def has_secret_args(project: Project, envelope: Envelope) -> bool:
    redactor = Redactor(project)
    redactor.redact_value([envelope.action.name, envelope.action.args])
    return redactor.secret_count > 0
