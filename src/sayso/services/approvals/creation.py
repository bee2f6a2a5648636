"""Creates an approval from an agent's request, or returns the existing one if the request is a replay."""

import random
from functools import partial

import msgspec

from sayso.domain import grants, idempotency, rules
from sayso.domain.access import ProjectKey
from sayso.domain.approval import Approval, ApprovalProgress, Pause, Request
from sayso.domain.conditions import RuleContext
from sayso.domain.execution import ConsumeRequest
from sayso.domain.idempotency import Fingerprint, Match
from sayso.domain.project import Project
from sayso.domain.rules import RuleResult
from sayso.evidence.events import RequestingKey
from sayso.origins import ORIGINS
from sayso.origins.intake import Intake, read_request
from sayso.origins.origin_ref import flatten_origin_ref
from sayso.outbound.urls import get_url_origin
from sayso.plugins import PluginSettings, check_address
from sayso.protocol.canonical import hash_json
from sayso.protocol.decisions import Decision
from sayso.protocol.errors import ConflictError, InvalidFieldError, UnauthenticatedError
from sayso.protocol.exact_json import JsonObject, dumps, parse_object
from sayso.protocol.ids import generate_id
from sayso.protocol.models import normalize_case, remove_nulls
from sayso.protocol.times import from_iso, get_time_ms
from sayso.runtime.capacity import MAX_SMALL_BYTES, current_body_size
from sayso.services.approvals import definition_checks, grant_use, pause_ownership, replays
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.services.projects import project_config
from sayso.store.engine.database import Transaction, TransactionFunction
from sayso.store.queries import projects


class CreationResult(msgspec.Struct, frozen=True):
    approval: Approval
    project: Project
    replayed: bool
    warnings: list[str]
    now: int
    may_execute: bool = False  # Whether this request holds the consumption.


class CreationOptions(msgspec.Struct, frozen=True):
    match: Match = "body"
    is_from_loopback: bool = False
    expects_result: bool = False
    consume_request: ConsumeRequest | None = None


_DEFAULT_OPTIONS = CreationOptions()


async def create_approval(
    ctx: Context,
    key: ProjectKey,
    body: JsonObject | bytes,
    idempotency_key: str | None = None,
    options: CreationOptions = _DEFAULT_OPTIONS,
) -> CreationResult:
    """Pass an HTTP body as bytes, so that no decoded copy stays in memory while the transaction waits."""
    prepare = partial(_prepare_transaction, ctx, key, body, idempotency_key, options)
    if (byte_count := current_body_size.get()) <= MAX_SMALL_BYTES:
        return await ctx.db.write(prepare())
    async with ctx.capacity.reserve(byte_count):
        return await ctx.db.write(await ctx.capacity.compute(byte_count, prepare))


def _prepare_transaction(
    ctx: Context,
    key: ProjectKey,
    body: JsonObject | bytes,
    idempotency_key: str | None,
    options: CreationOptions,
) -> TransactionFunction[CreationResult]:
    """Validate and hash the request and apply the rules. Return the transaction function that stores it."""
    project, body = key.project, remove_nulls(parse_object(body) if isinstance(body, bytes) else body)
    body = flatten_origin_ref(ORIGINS.resolve(project.origin, project), body)
    _check_project_fields(project, body)
    if project.config.archived:
        raise ConflictError("This project is archived and accepts no new requests.", code="archived")
    origin = ORIGINS.resolve(project.origin, project)
    settings = project.get_settings(origin.settings)
    intake = read_request(origin, settings, body)
    if key.agent_id:  # Only in the envelope: for Mastra, the body's `agentId` also names the agent to resume.
        intake.envelope = intake.envelope.model_copy(update={"agent_id": key.agent_id})
    address = intake.reading.address
    is_remote = address is not None and not options.is_from_loopback and not _is_configured_url(address[1], settings)
    if address:
        check_address((ctx.remote_outbound if is_remote else ctx.outbound).policy, *address)
    fingerprint = _compute_fingerprint(key, idempotency_key, intake, body, options)
    approval_id = generate_id("apr")
    request = _build_request(ctx, approval_id, project, intake, is_remote)
    evaluate_rules, warnings = partial(_evaluate_rules, request=request, sample_value=random.random()), intake.warnings
    initial_rule_result, consume_request = evaluate_rules(project), options.consume_request
    is_grantable = bool(intake.reading.run_id) and not initial_rule_result.verdict
    grant_lookup_key = grants.compute_lookup_key(key.id, request) if is_grantable else None
    consume_key = consume_request.key if consume_request else None

    def save_approval(tx: Transaction) -> CreationResult:
        existing_approval = replays.find_replayed_approval(tx, ctx, project, fingerprint, options.match, consume_key)
        covering_grants = grant_use.lock_covering_grants(tx, grant_lookup_key, request) if grant_lookup_key else []
        # Reload the project if the response can release an approval: it may have been paused since authentication.
        can_release = existing_approval or initial_rule_result.verdict or covering_grants
        current_project = (projects.get_project(tx, project.id) if can_release else None) or project
        if existing_approval:
            with transitions.apply_transition(tx, ctx, existing_approval, current_project) as transition:
                may_execute = consume_request is not None and transitions.consume_if_usable(
                    transition, current_project, consume_request
                )
            return CreationResult(transition.approval, current_project, True, warnings, tx.now, may_execute)
        rule_result = initial_rule_result
        if current_project is not project:
            rule_result = tx.compute(
                lambda: (current_project.rules.version, current_project.config.paused),
                lambda _: evaluate_rules(current_project),
            )
        rule_result = definition_checks.check_rule_result(tx, project.id, approval_id, request.envelope, rule_result)
        deadline, routing = _compute_deadline(request, current_project, rule_result, tx.now), rule_result.routing
        assignee = None if routing.named_reviewer_ids else project_config.get_default_assignee(tx, current_project)
        key_id = key.id if is_grantable else None
        progress = ApprovalProgress(
            routing=routing,
            key_id=key_id,
            project_key=RequestingKey(key.id, key.name, key.agent_id),
            expects_result=options.expects_result,
        )
        approval = Approval(approval_id, project.id, tx.now, deadline, request, assignee, progress=progress)
        pause_ownership.require_own_pause(tx, key, approval)
        decision = rule_result.verdict and Decision(rule_result.verdict, rule_result.decider, "rule", tx.now)
        decision = decision or grant_use.decide_by_grant(tx, covering_grants, approval, current_project)
        approval = transitions.insert_approval(
            tx, ctx, approval, current_project, fingerprint, decision, consume_request
        )
        grant_use.record_use(tx, approval)
        may_execute = approval.progress.consumed_at is not None
        return CreationResult(approval, current_project, False, warnings, tx.now, may_execute)

    return save_approval


def _evaluate_rules(project: Project, request: Request, sample_value: float) -> RuleResult:
    context = RuleContext(request.pause.run_id, get_time_ms())
    return rules.apply_rules(
        project.rules, request.envelope, context, sample_value=sample_value, is_paused=project.config.paused
    )


def _is_configured_url(url: str, settings: PluginSettings) -> bool:
    """Whether an admin has named the scheme, host and port of `url` in the origin's settings."""
    return get_url_origin(url) in map(get_url_origin, filter(None, settings.addresses().values()))


def _check_project_fields(project: Project, body: JsonObject) -> None:
    if normalize_case(body.get("projectId", project.id)) != project.id:
        raise UnauthenticatedError("projectId: the API key belongs to another project.", code="wrong_project")
    if normalize_case(body.get("plugin", project.origin)) != project.origin:
        raise InvalidFieldError("plugin", f"must be {project.origin}, the origin of this key's project")


def _compute_fingerprint(
    key: ProjectKey, idempotency_key: str | None, intake: Intake, body: JsonObject, options: CreationOptions
) -> Fingerprint | None:
    reading = intake.reading
    identity = idempotency_key or (reading.pause_key and [reading.run_id, *reading.pause_key])
    if not identity and options.consume_request and options.consume_request.key:
        # Otherwise a retry after a lost response would create and consume a second approval.
        identity = [None, options.consume_request.key]
    if not identity:
        return None
    if options.match in ("action", "unused"):
        body = intake.envelope.action.dump_by_alias()
    elif options.match == "key":
        body = {"actionName": intake.envelope.action.name}
    return idempotency.compute_fingerprint(key.project.id, identity, body, key.agent_id)


def _build_request(ctx: Context, approval_id: str, project: Project, intake: Intake, is_remote: bool) -> Request:
    reading = intake.reading
    destination = get_url_origin(reading.address[1]) if reading.address else None
    details = {label: text for label, text in reading.details.items() if text}
    group = hash_json([project.id, destination, *reading.group]) if reading.group else None
    run_id = reading.run_id or approval_id
    pause = Pause(project.origin, run_id, reading.step_id, destination, details, group, is_remote)
    sealed_handle = ctx.db.cipher.encrypt(dumps(intake.handle), approval_id)
    return Request.from_envelope(intake.envelope, hash_json(intake.envelope.action.args), pause, sealed_handle)


def _compute_deadline(request: Request, project: Project, rule_result: RuleResult, now: int) -> int:
    if request.envelope.expires_at is not None and from_iso(request.envelope.expires_at) <= now:
        raise InvalidFieldError("expiresAt", "must be in the future")
    return rules.compute_deadline(request.envelope, rule_result, project.config.sla_ms, now)
