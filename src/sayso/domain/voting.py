"""Validate a user's vote against the approval's current args, which a previous voter may have edited."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from sayso.domain import access, questions, quorum, rules
from sayso.domain.access import User
from sayso.domain.approval import Approval
from sayso.domain.conditions import RuleContext
from sayso.domain.quorum import Eligibility, Roster
from sayso.domain.routing import Routing
from sayso.domain.rules import RuleSet
from sayso.protocol.canonical import hash_json
from sayso.protocol.decisions import Decider, Decision, DecisionRequest, check_decision
from sayso.protocol.envelope import APPROVING
from sayso.protocol.errors import ConflictError, ForbiddenError

MAX_VOTES = 200


def build_proposal_changed_error() -> ConflictError:
    message = "Someone has changed the args. Review the current args, and send their final_sha256 to agree."
    return ConflictError(message, code="proposal_changed")


def check_vote(
    approval: Approval,
    user: User,
    request: DecisionRequest,
    now: int,
    get_rule_set: Callable[[int], RuleSet],
    roster: Roster,
) -> tuple[Decision, Routing]:
    """Return the vote, with its delta relative to the agent's original args, and the resulting routing."""
    routing, proposal, envelope = approval.progress.routing, approval.proposed_edit, approval.current_envelope
    run_id = approval.request.pause.run_id
    if routing.has_failed and not proposal:
        creation_context = RuleContext(run_id, approval.created_at)
        routing = rules.recheck_failed_routing(get_rule_set(routing.version), routing, envelope, creation_context)
    if not (representable_users := Eligibility(approval, roster, routing).list_representable_users(user.id)):
        raise _build_not_a_reviewer_error(routing)
    access.require_not_own_request(user, envelope, request.decision)
    if proposal and request.decision in APPROVING:
        _require_current_args_hash(proposal, request, hash_json(envelope.action.args | (request.edited_args or {})))
    vote = check_decision(envelope, request, user.decider, user.channel, now, approval.envelope.action.args)
    if vote.has_response_data and envelope.resume_schema is not None:
        questions.check_answer(envelope.resume_schema, request.response_data)
    if not vote.approves:
        return quorum.attribute_vote(approval, vote, representable_users, routing, roster), routing
    if len(approval.progress.votes) >= MAX_VOTES:
        raise ConflictError(
            "This request has had too many votes. Reject it, and let the agent ask again.", code="limit_exceeded"
        )
    if proposal and vote.final_sha256 in (None, proposal.final_sha256):
        vote = replace(vote, verdict="accept", delta=proposal.delta, final_sha256=proposal.final_sha256)
    elif vote.delta:
        vote = replace(vote, delta=(proposal.delta or {} if proposal else {}) | vote.delta)
        if routing.version:
            routing = rules.apply_rules_to_edit(
                get_rule_set(routing.version),
                routing,
                approval.envelope.with_args(vote.delta),
                RuleContext(run_id, now),
            )
        return quorum.attribute_vote(approval, vote, representable_users, routing, roster), routing
    if routing.blocked_by:
        message = f"These args cannot be approved, because they did not pass the reject rule “{routing.blocked_by}”."
        raise ConflictError(message, code="rejected_by_rule")
    vote = quorum.attribute_vote(approval, vote, representable_users, routing, roster)
    if error := quorum.get_duplicate_error(approval, vote, routing, roster):
        raise error
    return vote, routing


def _build_not_a_reviewer_error(routing: Routing) -> ForbiddenError:
    if routing.rerouted_to:
        subject = "An admin has rerouted"
    else:
        subject = "The rules leave" if routing.failure_requirements else f"The rule “{routing.rule}” leaves"
    return ForbiddenError(f"{subject} this to other reviewers.", code="not_a_reviewer")


def combine_votes(
    counted_votes: Sequence[Decision], proposal: Decision | None, last_vote: Decision, now: int
) -> Decision:
    """Return the decision that summarizes `counted_votes`, which meet the quorum."""
    final_vote = proposal or last_vote
    decider, on_behalf_of = counted_votes[0].by, counted_votes[0].on_behalf_of
    if len(counted_votes) > 1:
        voter_ids = ",".join(vote.by.id for vote in counted_votes)
        # Without the comma, "A for B and C" would read as if A represented both.
        separator = ", and " if any(vote.on_behalf_of for vote in counted_votes[:-1]) else " and "
        decider = Decider("group", voter_ids, separator.join(vote.decider_display for vote in counted_votes))
        on_behalf_of = None
    return replace(
        final_vote,
        by=decider,
        on_behalf_of=on_behalf_of,
        channel=last_vote.channel,
        at=now,
        reason=join_reasons([final_vote, *counted_votes]),
        teams=(),
        passkey=None,  # Each assertion is in the event of its own vote.
    )


def join_reasons(votes: Iterable[Decision]) -> str | None:
    """Return the distinct messages to the agent in `votes` as paragraphs, oldest first."""
    reasons = dict.fromkeys(vote.reason for vote in sorted(votes, key=lambda vote: vote.at) if vote.reason)
    return "\n\n".join(reasons) or None


def _require_current_args_hash(proposal: Decision, request: DecisionRequest, args_sha256: str) -> None:
    """Raise ConflictError unless `request.final_sha256` shows that the voter saw the resulting args.

    An edit that overwrites every field of `proposal` may omit the hash, since it approves no unseen change.
    """
    overwrites_proposal = (request.edited_args or {}).keys() >= (proposal.delta or {}).keys()
    if request.final_sha256 != args_sha256 and not (overwrites_proposal and request.final_sha256 is None):
        raise build_proposal_changed_error()
