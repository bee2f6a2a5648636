"""Evidence events in the format `hitly.evidence.v1`, each linked to the one before by its hash."""

import hashlib
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
from msgspec import field

from sayso.protocol.canonical import encode_canonical, hash_json
from sayso.protocol.decisions import Decider, Decision
from sayso.protocol.envelope import Envelope
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.executions import ReportedStatus
from sayso.protocol.ids import generate_id
from sayso.protocol.models import remove_nulls
from sayso.protocol.times import to_iso

SPEC = "hitly.evidence.v1"

EventType = Literal[
    "requested",
    "rerouted",
    "voted",
    "decided",
    "resumed",
    "consumed",
    "executed",
    "resume_failed",
    "expired",
    "cancelled",
]


class ChainHead(msgspec.Struct, frozen=True):
    """The latest event of a chain, with the fields that the next event refers to."""

    seq: int = field(name="seq")
    event_id: str = field(name="event_id")
    content_sha256: str = field(name="content_sha256")


class RequestingKey(msgspec.Struct, frozen=True, omit_defaults=True):
    """The project key that made a request. Its keys are the same in storage, in an event and in a response."""

    id: str = field(name="id")
    name: str = field(name="name")
    agent_id: str | None = field(default=None, name="agentId")


class Subject(msgspec.Struct, frozen=True, dict=True):
    """The approval data that is common to all events of its chain."""

    approval_id: str
    origin: str
    project_id: str
    run_id: str
    step_id: str | None
    envelope: Envelope
    proposed_sha256: str
    min_days: int
    requires_passkey: bool = False
    project_key: RequestingKey | None = None
    rules_version: int = 0  # 0 if the project had never saved rules.
    rule: str | None = None

    @cached_property
    def event_template(self) -> JsonObject:
        """An event's members in their stored order. Those that differ between events are None."""
        envelope, links, tool = self.envelope, self.envelope.external_urls, self.envelope.tool_definition
        origin = {"plugin": self.origin, "projectId": self.project_id, "runId": self.run_id, "stepId": self.step_id}
        agent = {"agentId": envelope.agent_id, "traceId": envelope.trace_id, "spanId": envelope.span_id}
        policy = {
            "policyId": envelope.policy_id,
            "policyRationale": envelope.policy_rationale,
            "riskTier": envelope.risk_tier,
        }
        routing = {"rulesVersion": self.rules_version, "rule": self.rule}
        return {
            "spec": SPEC,
            "event_id": None,
            "approval_id": self.approval_id,
            "event_type": None,
            "seq": None,
            "occurred_at": None,
            "origin": remove_nulls(origin),
            "agent": remove_nulls(agent),
            "projectKey": msgspec.to_builtins(self.project_key),
            "system": remove_nulls({"systemId": envelope.system_id, "inventoryId": envelope.inventory_id}),
            "policy": remove_nulls(policy),
            "routing": remove_nulls(routing) if self.rules_version else None,
            "action": None,
            "oversight": None,
            "passkeyRequired": self.requires_passkey or None,
            "reroute": None,
            "execution": None,
            "retention": {"min_days": self.min_days},
            "integrity": None,
            "toolName": envelope.tool_name,
            "toolDefinition": {"server": tool.server, "sha256": tool.sha256} if tool else None,
            "sensitivity": envelope.sensitivity,
            "dataCategories": envelope.data_categories,
            "externalUrls": None if links is None else [link.dump_by_alias() for link in links],
        }


class Cancellation(msgspec.Struct, frozen=True):
    by: Decider = field(name="by")
    channel: str = field(name="channel")
    at: int = field(name="at")
    reason: str | None = field(default=None, name="reason")


class Reroute(msgspec.Struct, frozen=True):
    by: Decider = field(name="by")
    channel: str = field(name="channel")
    reviewers: tuple[str, ...] = field(name="reviewers")
    previous_reviewers: tuple[str, ...] = field(name="previous_reviewers")  # Empty if anyone could decide.
    reason: str = field(name="reason")


class Execution(msgspec.Struct, frozen=True, omit_defaults=True):
    """The result that the agent reported. Its keys are the same in storage, in an event and in a response."""

    status: ReportedStatus = field(name="status")
    summary: str | None = field(default=None, name="summary")
    url: str | None = field(default=None, name="url")


class EncodedAction(NamedTuple):
    """An event's `action`, which holds the args, as it is stored and as it is hashed."""

    stored: msgspec.Raw
    canonical: bytes


def encode_action(subject: Subject, event_type: EventType, decision: Decision | None) -> EncodedAction:
    action = _build_action(subject, event_type, decision)
    return EncodedAction(msgspec.Raw(dumps(action)), encode_canonical(action))


def has_proposed_action(event_type: EventType, decision: Decision | None) -> bool:
    """Return whether the event's `action` is the same as in the `requested` event."""
    return event_type != "voted" and (decision is None or decision.delta is None)


def compute_content_hash(event: JsonObject) -> str:
    return hash_json(event | {"integrity": event["integrity"] | {"content_sha256": ""}})


def build_event(
    subject: Subject,
    event_type: EventType,
    at: int,
    previous: ChainHead | None,
    decision: Decision | None = None,
    cancellation: Cancellation | None = None,
    encoded_action: EncodedAction | None = None,
    execution: Execution | None = None,
    reroute: Reroute | None = None,
) -> tuple[bytes, ChainHead]:
    """Return the JSON of the event that follows `previous`, and the chain's new head."""
    action = encoded_action or encode_action(subject, event_type, decision)
    integrity = {"alg": "sha256"}
    if previous:
        integrity |= {"prev_event_id": previous.event_id, "prev_content_sha256": previous.content_sha256}
    integrity["content_sha256"] = ""
    event = remove_nulls(
        subject.event_template
        | {
            "event_id": generate_id("evt"),
            "event_type": event_type,
            "seq": previous.seq + 1 if previous else 1,
            "occurred_at": to_iso(at),
            "action": action.stored,
            "oversight": _build_oversight(event_type, decision, cancellation),
            "reroute": _build_reroute(reroute) if reroute else None,
            "execution": msgspec.to_builtins(execution) if event_type == "executed" else None,
            "integrity": integrity,
        }
    )
    integrity["content_sha256"] = _hash_with_canonical_action(event, action.canonical)
    return dumps(event), ChainHead(event["seq"], event["event_id"], integrity["content_sha256"])


def _hash_with_canonical_action(event: JsonObject, canonical_action: bytes) -> str:
    """Hash `event` without encoding its args again. `action` sorts first, so its placeholder is the first `0`."""
    prefix, _, suffix = encode_canonical(event | {"action": 0}).partition(b"0")
    return hashlib.sha256(prefix + canonical_action + suffix).hexdigest()


def _build_action(subject: Subject, event_type: EventType, decision: Decision | None) -> JsonObject:
    action = subject.envelope.action
    proposed = {"name": action.name, "args": action.args, "proposed_sha256": subject.proposed_sha256}
    if has_proposed_action(event_type, decision):
        return proposed
    if decision is None or decision.delta is None:
        return proposed | {"final_sha256": subject.proposed_sha256}
    if event_type in ("voted", "decided"):
        # HITLy documents the delta as `editedArgs`, and its receiver reads it as `delta`.
        return proposed | {"final_sha256": decision.final_sha256, "editedArgs": decision.delta, "delta": decision.delta}
    return proposed | {"args": decision.get_merged_args(subject.envelope), "final_sha256": decision.final_sha256}


def _build_reroute(reroute: Reroute) -> JsonObject:
    return {
        "by": msgspec.structs.asdict(reroute.by),
        "client": {"channel": reroute.channel},
        "reviewers": list(reroute.reviewers),
        "previousReviewers": list(reroute.previous_reviewers),
        "reason": reroute.reason,
    }


def _build_oversight(
    event_type: EventType, decision: Decision | None, cancellation: Cancellation | None
) -> JsonObject | None:
    if event_type == "cancelled" and cancellation:
        return _build_actor_fields(cancellation) | remove_nulls({"decision": "cancel", "reason": cancellation.reason})
    if event_type not in ("voted", "decided") or decision is None:
        return None
    return build_vote_oversight(decision)


def build_vote_oversight(decision: Decision) -> JsonObject:
    decision_fields = {
        "decision": decision.verdict,
        "response": decision.response,
        "reason": decision.reason,
        "edit_reason": decision.edit_reason,
        "edit_reason_text": decision.edit_reason_text,
        "grant": decision.grant and decision.grant.serialize(),
        "passkey": msgspec.to_builtins(decision.passkey),
        "onBehalfOf": decision.on_behalf_of and msgspec.structs.asdict(decision.on_behalf_of),
        "teams": list(decision.teams) or None,
    }
    return _build_actor_fields(decision) | remove_nulls(decision_fields) | decision.response_data_field


def _build_actor_fields(operation: Decision | Cancellation) -> JsonObject:
    return {
        "reviewer_id": operation.by.id,
        "decided_at": to_iso(operation.at),
        "decidedBy": msgspec.structs.asdict(operation.by),
        "client": {"channel": operation.channel},
    }
