"""Decides an approval, for every entry point. Also retries, cancels, revokes and confirms one."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from sayso.domain import access, grants, lifecycle, voting
from sayso.domain.access import Caller, User
from sayso.domain.approval import Approval, State
from sayso.domain.attempt import Result
from sayso.domain.comment import Comment
from sayso.domain.grants import Grant
from sayso.domain.project import Project
from sayso.domain.quorum import Eligibility, Roster
from sayso.domain.routing import Routing
from sayso.evidence.events import Cancellation
from sayso.protocol.decisions import CancelRequest, Decider, Decision, DecisionRequest
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import ForbiddenError, UnavailableError
from sayso.protocol.exact_json import dumps
from sayso.protocol.passkey_assertion import PasskeyAssertion
from sayso.services.approvals import definition_checks, vote_signing
from sayso.services.approvals.polling import PollResult, build_poll_result
from sayso.services.core import access_events, authorization
from sayso.services.core.change_log import Change, record_change
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.services.identity.fresh_sign_in import BrowserSession, has_passkey_proof
from sayso.store.engine.database import Transaction, TransactionFunction
from sayso.store.queries import approvals, comments, delegations, projects, rosters, suspensions, teams, users
from sayso.store.queries import grants as grant_queries

DELIVERY_WAIT_TIMEOUT_SECONDS = 5


class DecisionResult(msgspec.Struct, frozen=True):
    """An approval after a decision or a retry, with the result of the next delivery attempt if it has ended."""

    approval: Approval
    now: int
    resume: Result | None = None
    evidence_error: str | None = None

    @property
    def is_delivery_blocked(self) -> bool:
        """Whether delivery waits for the sink, a deferral or more votes, so that waiting for it is pointless."""
        return bool(
            self.evidence_error or self.approval.progress.deferral_reason or self.approval.state is State.PENDING
        )

    @property
    def is_complete(self) -> bool:
        approval = self.approval
        return self.resume is not None or not (
            approval.state in (State.PENDING, State.RECORDING) or approval.progress.is_resume_pending
        )


async def decide_approval(
    ctx: Context,
    user: User,
    approval_id: str,
    request: DecisionRequest | Callable[[Envelope], DecisionRequest],
    wait_seconds: float = DELIVERY_WAIT_TIMEOUT_SECONDS,
    *,
    shows_definition: bool = True,
    assertion: PasskeyAssertion | None = None,
) -> DecisionResult:
    """Commit the vote, then wait up to `wait_seconds` for the first delivery attempt.

    `request` can be a function, which receives the current envelope. Forms need it to parse edited args.
    `shows_definition` is False for an entry point that cannot display a change of the tool's definition.
    `assertion` answers a challenge from `issue_vote_challenge`. It is read only if the rules require a passkey.
    """

    def save_vote(tx: Transaction) -> DecisionResult:
        approval, project = authorization.lock_actionable_approval(tx, user, approval_id)
        lifecycle.require_undecided(approval, tx.now)
        roster = rosters.load_voter_roster(tx, approval, user)
        vote, routing, grant = _compute_vote(tx, approval, project, user, roster, request)
        if vote.on_behalf_of:
            _lock_delegator(tx, vote.on_behalf_of, user, project.id)
        vote, grant = _set_vote_time(vote, grant, tx.now)
        if vote_signing.is_signature_required(routing, vote):
            vote = vote_signing.attach_assertion(tx, ctx.settings.public_url, approval, user, vote, routing, assertion)
        if vote.approves and not shows_definition:
            definition_checks.require_unchanged_definition(tx, approval)
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            transition.vote(vote, routing, roster)
        if grant:
            grant_queries.insert_grant(tx, project.id, grant)
            access_events.record_grant(tx, user, project.id, grant.scope, grant.key_id)
        definition_checks.record_user_decision(tx, transition.approval)
        return DecisionResult(transition.approval, tx.now)

    return await _write_and_wait_for_delivery(ctx, approval_id, save_vote, wait_seconds)


async def issue_vote_challenge(
    ctx: Context, user: User, approval_id: str, request: Callable[[Envelope], DecisionRequest]
) -> vote_signing.VoteChallenge | None:
    """Check the vote as `decide_approval` would, without saving it. Return None if it needs no signature."""

    def build_challenge(tx: Transaction) -> vote_signing.VoteChallenge | None:
        approval, project, role = authorization.get_visible_approval(tx, user, approval_id)
        access.require_can_decide(role)
        lifecycle.require_undecided(approval, tx.now)
        roster = rosters.load_voter_roster(tx, approval, user)
        vote, routing, _ = _compute_vote(tx, approval, project, user, roster, request)
        if not vote_signing.is_signature_required(routing, vote):
            return None
        return vote_signing.issue_challenge(tx, ctx.settings.public_url, approval, vote, routing)

    return await ctx.db.read(build_challenge)


def _lock_delegator(tx: Transaction, delegator: Decider, voter: User, project_id: str) -> None:
    """Order the vote with a concurrent suspension, role change or end of the delegation.

    It does not wait, because such a change locks the user before the approval, which the caller already holds.
    """
    if not (
        suspensions.try_lock_account_shared(tx, delegator.id)
        and users.can_user_decide(tx, delegator.id, project_id)
        and (delegation := delegations.get_delegation(tx, delegator.id))
        and delegation.delegate_id == voter.id
    ):
        message = f"The role or delegation of {delegator.display} has just changed. Reload the request."
        raise ForbiddenError(message, code="not_a_reviewer")


def _set_vote_time(vote: Decision, grant: Grant | None, now: int) -> tuple[Decision, Grant | None]:
    """A vote on large args is computed before its transaction. Its grant keeps the duration, which a passkey signs."""
    if grant:
        grant = replace(grant, scope=replace(grant.scope, expires_at=grant.scope.expires_at + now - vote.at))
    return replace(vote, at=now, grant=grant.scope if grant else None), grant


def _compute_vote(
    tx: Transaction,
    approval: Approval,
    project: Project,
    user: User,
    roster: Roster,
    request: DecisionRequest | Callable[[Envelope], DecisionRequest],
) -> tuple[Decision, Routing, Grant | None]:
    progress = approval.progress
    vote, routing, grant = tx.compute(
        lambda: (
            "vote",
            dumps([progress.votes, list(approval.voters), progress.routing, roster]),
            project.config.paused,
        ),
        partial(_check_vote, approval, project, user, roster, request),
    )
    if routing.team_references - progress.routing.team_references:  # The edit names teams that `roster` omits.
        team_references = teams.list_user_team_references(tx, vote.represented_user_id)
        vote = replace(vote, teams=tuple(sorted(team_references & routing.team_references)))
    return vote, routing, grant


def _check_vote(
    approval: Approval,
    project: Project,
    user: User,
    roster: Roster,
    request: DecisionRequest | Callable[[Envelope], DecisionRequest],
    tx: Transaction,
) -> tuple[Decision, Routing, Grant | None]:
    decision_request = request if isinstance(request, DecisionRequest) else request(approval.current_envelope)
    get_rule_set = partial(projects.get_rule_set, tx, project)
    vote, routing = voting.check_vote(approval, user, decision_request, tx.now, get_rule_set, roster)
    if decision_request.grant is None:
        return vote, routing, None
    grant = grants.build_grant(approval, user, roster, decision_request.grant, tx.now, is_paused=project.config.paused)
    return replace(vote, grant=grant.scope), routing, grant


async def retry_delivery(
    ctx: Context, user: User, approval_id: str, wait_seconds: float = DELIVERY_WAIT_TIMEOUT_SECONDS
) -> DecisionResult:
    def save_retry(tx: Transaction) -> DecisionResult:
        approval, project = authorization.lock_actionable_approval(tx, user, approval_id)
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            transition.retry()
        return DecisionResult(transition.approval, tx.now)

    return await _write_and_wait_for_delivery(ctx, approval_id, save_retry, wait_seconds)


async def cancel_approval(
    ctx: Context, caller: Caller, approval_id: str, request: CancelRequest, *, only_if_undecided: bool = False
) -> PollResult:
    """Cancel an undecided approval, or revoke an unused one together with the grant that its accept created.

    Set `only_if_undecided` if the user has seen no decision, so that a concurrent decision is not revoked by accident.
    """
    reason = (request.reason or "").strip() or None

    def save_cancellation(tx: Transaction) -> PollResult:
        if isinstance(caller, User):
            approval, project = authorization.lock_actionable_approval(tx, caller, approval_id)
        else:
            approval, project = authorization.get_approval_for_key(tx, caller, approval_id, lock=True)
        if only_if_undecided:
            lifecycle.require_undecided(approval, tx.now)
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            cancellation = Cancellation(caller.decider, caller.channel, tx.now, reason)
            transition.cancel(cancellation, is_by_user=isinstance(caller, User))
        if approval.decision and (scope := approval.decision.grant) and scope.approval_id == approval.id:
            access_events.revoke_grant(tx, caller, scope.id, "approval_revoked")
        if isinstance(caller, User):
            definition_checks.record_user_cancellation(tx, transition.approval)
        return build_poll_result(transition.approval, project, tx.now)

    return await ctx.db.write(save_cancellation)


async def confirm_restored(ctx: Context, user: User, approval_id: str, session: BrowserSession | None = None) -> None:
    """Release an approval that was restored from a backup. `user` needs the same authority as for a vote.

    If the approval required a passkey, `session` must have used one recently.
    """

    def save_confirmation(tx: Transaction) -> None:
        approval, project = authorization.lock_actionable_approval(tx, user, approval_id)
        eligibility = Eligibility(approval, rosters.load_voter_roster(tx, approval, user))
        if not (representable_users := eligibility.list_representable_users(user.id)):
            raise ForbiddenError("Only one of this approval's reviewers can confirm it.", code="not_a_reviewer")
        access.require_not_own_request(user, approval.envelope, "accept")
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            transition.confirm()
            if approval.progress.routing.requires_passkey and not (session and has_passkey_proof(tx, session)):
                raise ForbiddenError(
                    "Confirming this approval needs your passkey. Use it at "
                    f"{ctx.settings.public_url}/account/passkeys, then confirm in that browser within 5 minutes.",
                    code=vote_signing.PasskeyRequiredError.code,
                )
        suffix = "" if representable_users[0].id == user.id else f" for {representable_users[0].email}"
        text = f"Confirmed{suffix} that this approval was not used after the backup."
        comments.insert_comment(tx, approval.id, Comment(tx.now, user.decider.display, text))
        data = {"approval_id": approval.id, "reviewer_id": representable_users[0].id}
        description = f"Confirmed the restored approval {approval.id}{suffix}"
        record_change(tx, user, project.id, Change("restored_approval_confirmed", approval.id, data, description))

    await ctx.db.write(save_confirmation)


async def _write_and_wait_for_delivery(
    ctx: Context, approval_id: str, transaction_function: TransactionFunction[DecisionResult], wait_seconds: float
) -> DecisionResult:
    """Run `transaction_function`, then wait up to `wait_seconds` for the delivery attempt that it triggers."""

    def reload_result(tx: Transaction) -> DecisionResult:
        return _build_decision_result(approvals.reload_approval(tx, result.approval)[0], tx.now, previous_attempt_count)

    with ctx.db.changes.watch(approval_id) as watch:
        result = await ctx.db.write(transaction_function)
        previous_attempt_count = result.approval.progress.attempt_count
        deadline = time.monotonic() + wait_seconds
        with suppress(UnavailableError):  # The write is committed, so a failed read must not fail the request.
            while not (result.is_complete or result.is_delivery_blocked or ctx.db.changes.closing):
                if (remaining_seconds := deadline - time.monotonic()) <= 0:
                    break
                payload = watch.payload if await watch.wait(remaining_seconds) else None
                if isinstance(payload, Approval) and not _is_older(payload, result.approval):
                    result = _build_decision_result(payload, result.now, previous_attempt_count)
                else:
                    result = await ctx.db.read_without_snapshot(reload_result)
    return result


def _is_older(notified: Approval, current: Approval) -> bool:
    """On PostgreSQL, change notifications come from several threads and can arrive out of commit order."""
    return (
        notified.progress.event_count < current.progress.event_count
        or notified.progress.attempt_count < current.progress.attempt_count
    )


def _build_decision_result(approval: Approval, now: int, previous_attempt_count: int) -> DecisionResult:
    """Report the attempts that followed the first `previous_attempt_count`."""
    progress = approval.progress
    new_attempt_count = progress.attempt_count - previous_attempt_count
    new_attempts = progress.attempts[-new_attempt_count:] if new_attempt_count else ()
    results_by_stage = {attempt.stage: attempt.result for attempt in new_attempts}
    evidence_result = results_by_stage.get("evidence") if approval.state is State.RECORDING else None
    return DecisionResult(
        approval, now, results_by_stage.get("resume"), evidence_result.error if evidence_result else None
    )
