"""Grants: which requests one covers, and whether its user could accept such a request alone."""

import msgspec
from msgspec.structs import replace

from sayso.domain import voting
from sayso.domain.access import User
from sayso.domain.approval import Approval, Request
from sayso.domain.command_prefixes import get_prefix_refusal
from sayso.domain.quorum import Roster
from sayso.domain.rules import NO_RULES
from sayso.domain.shell_commands import is_command, parse_simple_command
from sayso.protocol.canonical import hash_json
from sayso.protocol.decisions import Decider, Decision, DecisionRequest
from sayso.protocol.envelope import classify_risk
from sayso.protocol.errors import ConflictError, ForbiddenError, InvalidFieldError
from sayso.protocol.grants import MAX_PREFIX_LENGTH, GrantMatch, GrantRequest, GrantScope
from sayso.protocol.ids import generate_id
from sayso.protocol.times import MINUTE

# With `match: command`, every other arg must be identical, since it could disable a sandbox or change the directory.
_VARIABLE_COMMAND_ARGS = ("command", "description", "timeout")


class Grant(msgspec.Struct, frozen=True):
    scope: GrantScope
    key_id: str
    lookup_key: str
    args_sha256: str | None  # See `_hash_fixed_args`.


class GrantOffer(msgspec.Struct, frozen=True):
    """The grants that an approval's page offers, besides `match: args`."""

    command_prefix: str | None  # The default, or None if `match: command` is not possible.
    is_shell_command: bool


def compute_lookup_key(key_id: str, request: Request) -> str:
    """Hash what a request must share with a grant's original request, for every `match`."""
    envelope = request.envelope
    tool = envelope.tool_definition
    return hash_json([key_id, request.pause.run_id, envelope.action.name, tool and [tool.server, tool.sha256]])


def _hash_fixed_args(request: Request, match: GrantMatch) -> str | None:
    """Hash the args that `match` requires to be identical, and the working directory that gives them their meaning."""
    if match == "action":
        return None
    envelope = request.envelope
    directory = (envelope.metadata or {}).get("cwd")
    if match == "args":
        return hash_json([request.proposed_sha256, directory])
    args = envelope.action.args
    return hash_json([{name: args[name] for name in args if name not in _VARIABLE_COMMAND_ARGS}, directory])


def _has_command_prefix(request: Request, prefix: str) -> bool:
    command = request.envelope.action.args.get("command")
    return isinstance(command, str) and is_command(command, prefix)


def is_covered(request: Request, grant: Grant) -> bool:
    """`request` has the lookup key of `grant`."""
    scope = grant.scope
    if grant.args_sha256 != _hash_fixed_args(request, scope.match):
        return False
    return scope.match != "command" or _has_command_prefix(request, scope.command_prefix or "")


def is_same_call(request: Request, other: Request) -> bool:
    """Compare the args of two requests for one action. A shell command's quoting and other args are ignored."""
    if request.proposed_sha256 == other.proposed_sha256:
        return True
    words = parse_command_arg(request)
    return words is not None and words == parse_command_arg(other)


def parse_command_arg(request: Request) -> list[str] | None:
    command = request.envelope.action.args.get("command")
    return parse_simple_command(command) if isinstance(command, str) else None


def get_objection_time(approval: Approval) -> int | None:
    """Return when a user cancelled or revoked `approval`, or decided anything but accept. None if no user did."""
    cancellation, decision = approval.progress.cancellation, approval.decision
    if cancellation and cancellation.by.kind != "service":
        return cancellation.at
    if decision and decision.by.kind != "service" and decision.verdict != "accept":
        return decision.at
    return None


def overrides_objection(original: Approval, request: Request, objected_at: int) -> bool:
    """Return whether `original`, which created a grant, is the same call as `request` and was accepted afterwards."""
    return bool(original.decision and original.decision.at > objected_at and is_same_call(original.request, request))


def get_refusal(approval: Approval, user: User, roster: Roster, *, is_paused: bool) -> str | None:
    """Return why a grant of `user` cannot accept `approval`, or None if it can. The caller checks the user's role."""
    routing = approval.progress.routing
    if is_paused:
        return "the project is paused"
    if classify_risk(approval.envelope.risk_tier) == "high":
        return "the request's riskTier is high or unrecognized"
    if routing.has_failed or routing.review_reason:
        return "a rule requires a user to review this request"
    if approval.progress.votes or routing.count_missing_votes([user.id], roster.teams):
        return "the request needs another reviewer's vote"
    own_roster = replace(roster, delegator_ids={})  # A delegation never supports a grant.
    try:
        # `check_vote` reads the rules only for a failed rule or an edit, and neither reaches this line.
        voting.check_vote(approval, user, DecisionRequest(decision="accept"), 0, lambda _: NO_RULES, own_roster)
    except (ConflictError, ForbiddenError, InvalidFieldError) as error:
        return f"its user cannot accept this request ({error.code})"
    return None


def build_grant(
    approval: Approval, user: User, roster: Roster, request: GrantRequest, now: int, *, is_paused: bool
) -> Grant:
    """Raise InvalidFieldError unless the grant would accept a repeat of `approval`."""
    if (key_id := approval.progress.key_id) is None:
        raise InvalidFieldError("grant", "requires a request with a runId", code="grant_not_allowed")
    if refusal := get_refusal(approval, user, roster, is_paused=is_paused):
        raise InvalidFieldError("grant", f"is not possible, because {refusal}", code="grant_not_allowed")
    if (prefix := request.command_prefix) is not None:
        if refusal := get_prefix_refusal(prefix):
            raise InvalidFieldError("grant.commandPrefix", refusal)
        if not _has_command_prefix(approval.request, prefix):
            reason = "must be the first words of args.command, which must be one simple command"
            raise InvalidFieldError("grant.commandPrefix", reason)
    expires_at = now + round(request.minutes * MINUTE)
    scope = GrantScope(generate_id("grt"), approval.id, user.id, request.match, expires_at, prefix)
    lookup_key = compute_lookup_key(key_id, approval.request)
    return Grant(scope, key_id, lookup_key, _hash_fixed_args(approval.request, request.match))


def build_decision(grant: Grant, user: User, now: int) -> Decision:
    decider = Decider("service", f"grant:{grant.scope.id}", f"a grant from {user.decider.display}")
    return Decision("accept", decider, "grant", now, grant=replace(grant.scope, command_prefix=None))


def build_offer(approval: Approval, user: User, roster: Roster, *, is_paused: bool) -> GrantOffer | None:
    """Return None if `build_grant` would refuse every grant."""
    if approval.progress.key_id is None or get_refusal(approval, user, roster, is_paused=is_paused):
        return None
    command = approval.envelope.action.args.get("command")
    if not isinstance(command, str):
        return GrantOffer(None, False)
    prefix = command.strip()
    is_valid = len(prefix) <= MAX_PREFIX_LENGTH and prefix.isprintable() and get_prefix_refusal(prefix) is None
    return GrantOffer(prefix if is_valid and is_command(command, prefix) else None, True)
