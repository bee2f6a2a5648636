"""Saves a state transition: the approval's new state, its evidence and its jobs are written in one transaction."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from sayso.domain.approval import Approval, State
from sayso.domain.attempt import Stage
from sayso.domain.execution import ConsumeRequest
from sayso.domain.idempotency import Fingerprint
from sayso.domain.lifecycle import Transition
from sayso.domain.listing import Listing, build_listing, get_listed_delta
from sayso.domain.project import Project
from sayso.evidence.events import EncodedAction, EventType, Subject, build_event, encode_action, has_proposed_action
from sayso.protocol.decisions import Decision
from sayso.protocol.errors import ConflictError
from sayso.protocol.exact_json import dumps
from sayso.runtime.capacity import MAX_SMALL_BYTES
from sayso.services.core.context import Context
from sayso.services.delivery import notification_timers
from sayso.sinks import get_project_sink, get_sink_destination
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals, events, jobs, listings
from sayso.store.queries.events import NewEvent
from sayso.store.queries.jobs import LOCAL_DESTINATION, Job


@contextmanager
def apply_transition(tx: Transaction, ctx: Context, approval: Approval, project: Project) -> Iterator[Transition]:
    """Yield a Transition for the locked `approval`, and save it on exit. Its `.approval` is then the saved state."""
    transition = _begin_transition(tx, approval, project)
    yield transition
    if transition.approval is not approval or transition.jobs:
        new_events = _build_events(tx, transition, project)
        listing = _build_edited_listing(tx, transition, project)
        approvals.update_approval(tx, approval, transition.approval)
        if listing:
            listings.update_listing(tx, approval.id, listing)
        _write_side_effects(tx, ctx, transition, project, new_events)


def insert_approval(
    tx: Transaction,
    ctx: Context,
    approval: Approval,
    project: Project,
    fingerprint: Fingerprint | None,
    decision: Decision | None,
    consume_request: ConsumeRequest | None = None,
) -> Approval:
    """Save a new approval. `decision` is set if a rule has decided it. If that makes it usable, it can be consumed."""
    transition = _begin_transition(tx, approval, project)
    transition.submit()
    if decision:
        transition.decide(decision)
        if consume_request:
            consume_if_usable(transition, project, consume_request)
    new_events = _build_events(tx, transition, project)
    approvals.insert_approval(tx, transition.approval, project, fingerprint)
    _write_side_effects(tx, ctx, transition, project, new_events)
    return transition.approval


def consume_if_usable(transition: Transition, project: Project, request: ConsumeRequest) -> bool:
    """Return whether `request` holds the consumption, from this call or from an earlier one with the same key."""
    try:
        transition.consume(request.key, is_paused=project.config.paused, expects_result=request.expects_result)
    except ConflictError:
        return False
    return True


def expire_if_overdue(tx: Transaction, ctx: Context, approval: Approval, project: Project) -> Approval:
    with apply_transition(tx, ctx, approval, project) as transition:
        transition.expire()
    return transition.approval


def _begin_transition(tx: Transaction, approval: Approval, project: Project) -> Transition:
    has_remote_sink = get_sink_destination(project) is not None
    retry_window_ms, validity_ms = project.config.retry_window_ms, project.config.approval_validity_ms
    return Transition(
        approval,
        tx.now,
        has_remote_sink=has_remote_sink,
        retry_window_ms=retry_window_ms,
        validity_ms=validity_ms,
        jitter=random.random(),
    )


def _build_edited_listing(tx: Transaction, transition: Transition, project: Project) -> Listing | None:
    """Return the new preview and search text, or None if `transition` does not change the args."""
    approval = transition.approval
    if (delta := get_listed_delta(approval)) is get_listed_delta(transition.before):
        return None
    return tx.compute(
        lambda: ("listing", approval.id, dumps([delta, project.config.redaction_settings])),
        lambda _: build_listing(approval, project),
    )


def _build_events(tx: Transaction, transition: Transition, project: Project) -> list[NewEvent]:
    """Build the transition's hash-chained events, and advance the chain head of `transition.approval`."""
    if not transition.evidence:
        return []
    approval = transition.approval
    request, progress = approval.request, approval.progress
    pause = request.pause
    origin = (pause.origin, project.id, pause.run_id, pause.step_id)
    policy = (project.config.retention_days, progress.routing.requires_passkey)
    rule = (progress.routing.version, progress.routing.rule)
    subject = Subject(
        approval.id, *origin, request.envelope, request.proposed_sha256, *policy, progress.project_key, *rule
    )
    encode = encode_action if approval.byte_count <= MAX_SMALL_BYTES else partial(_encode_large_action, tx)
    keeps_events_in_database = get_project_sink(project).keeps_events_in_database
    head, new_events = progress.head, []
    actions: dict[EventType, EncodedAction] = {}
    for event_type in transition.evidence:
        decision = progress.votes[-1] if event_type == "voted" else approval.decision
        action_key = "requested" if has_proposed_action(event_type, decision) else event_type
        action = actions[action_key] = actions.get(action_key) or encode(subject, event_type, decision)
        reroute = progress.reroutes[-1] if event_type == "rerouted" else None
        body, head = build_event(
            subject, event_type, tx.now, head, decision, progress.cancellation, action, progress.execution, reroute
        )
        should_store_body = keeps_events_in_database or head.seq > progress.confirmed_event_count
        new_events.append(NewEvent(event_type, head, body if should_store_body else None))
    transition.approval = replace(approval, progress=replace(progress, head=head))
    return new_events


def _encode_large_action(
    tx: Transaction, subject: Subject, event_type: EventType, decision: Decision | None
) -> EncodedAction:
    return tx.compute(
        lambda: (subject.approval_id, event_type, dumps(decision and [decision.delta, decision.final_sha256])),
        lambda _: encode_action(subject, event_type, decision),
    )


def _write_side_effects(
    tx: Transaction, ctx: Context, transition: Transition, project: Project, new_events: list[NewEvent]
) -> None:
    approval = transition.approval
    if new_events:
        events.insert_events(tx, approval, new_events)
    if transition.cancels_resume_job:
        jobs.withdraw_job(tx, approval.id, "resume")
    for stage, due_at in transition.jobs.items():
        ctx.outbox.enqueue_job(tx, _build_job(stage, approval, project), due_at, approval, project)
    notification_timers.update_timers(tx, ctx, transition, project)
    tx.changed_topics |= {approval.id: approval, project.id: None}
    if ctx.trace and transition.before.state is State.PENDING and approval.state is not State.PENDING:
        tx.after_commit.append(partial(ctx.trace, approval, tx.now))


def _build_job(stage: Stage, approval: Approval, project: Project) -> Job:
    if stage == "evidence":
        return Job(approval.id, stage, project.id, get_sink_destination(project) or LOCAL_DESTINATION, None)
    pause = approval.request.pause
    run_key = hashlib.sha256(f"{project.id} {pause.destination} {pause.run_id}".encode()).digest()
    return Job(approval.id, stage, project.id, pause.destination or LOCAL_DESTINATION, run_key)
