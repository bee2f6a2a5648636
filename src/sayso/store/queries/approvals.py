"""Reads and writes of single approvals. A read also returns the approval's project."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, exists, func, insert, null, or_, select, text, update

from sayso.domain import listing, usability
from sayso.domain.access import User
from sayso.domain.approval import Approval, ApprovalProgress, Pause, Request, State
from sayso.domain.execution import get_execution_status
from sayso.domain.idempotency import Fingerprint
from sayso.domain.project import Project
from sayso.domain.runs import compute_run_key
from sayso.protocol.decisions import Decision
from sayso.protocol.envelope import classify_risk
from sayso.protocol.exact_json import dumps
from sayso.store import tables
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Row, Statement, bind_columns
from sayso.store.queries import projects, users
from sayso.store.queries.lock_queues import JoinsLockQueue
from sayso.store.tables import IS_PENDING, addressees, approvals, requests


class ApprovalWithProject(NamedTuple):
    approval: Approval
    project: Project


class PreviousRejection(NamedTuple):
    approval_id: str
    decision: Decision


_MAX_PEERS = 400
MAX_IDS_PER_QUERY = 64
# A compiled statement has a fixed number of parameters.
ID_PARAMETERS: list[Any] = [bindparam(f"id_{index}") for index in range(MAX_IDS_PER_QUERY)]

_this_approval = approvals.c.id == bindparam("approval_id")
_MUTABLE_COLUMNS = (
    approvals.c.assigned_user_id,
    approvals.c.state,
    approvals.c.decision,
    approvals.c.progress,
    *projects.PROJECT_COLUMNS,
)
_select_mutable = select(*_MUTABLE_COLUMNS).join_from(approvals, tables.projects)
_select_full = (
    select(approvals.c.id, approvals.c.created_at, approvals.c.expires_at)
    .add_columns(
        requests.c.envelope, requests.c.proposed_sha256, requests.c.pause, requests.c.sealed_handle, *_MUTABLE_COLUMNS
    )
    .join_from(approvals, tables.projects)
    .join_from(approvals, requests)
)
_select_for_update = _select_full.with_for_update(of=approvals, key_share=True)

_GET = Statement(_select_full.where(_this_approval))
_LIST_BY_IDS = Statement(_select_full.where(approvals.c.id.in_(ID_PARAMETERS)))
_LOCK = Statement(_select_for_update.where(_this_approval))
_locked_user_id = (
    select(tables.users.c.id)
    .where(tables.users.c.id == bindparam("user_id"), tables.users.c.role == bindparam("user_role"), users.IS_ACTIVE)
    .where(JoinsLockQueue(tables.users.c.id, "shared"))
    .with_for_update(read=True)
    .scalar_subquery()
)
_LOCK_WITH_USER = Statement(_select_for_update.where(_this_approval, _locked_user_id.is_not(None)))
_RELOAD = Statement(_select_mutable.where(_this_approval))
_RELOAD_FOR_UPDATE = Statement(_select_mutable.where(_this_approval).with_for_update(of=approvals, key_share=True))
_LOCK_BY_REQUEST = Statement(_select_for_update.where(approvals.c.request_fingerprint == bindparam("fingerprint")))
_LOCK_PENDING_BY_KEY = Statement(
    _select_for_update.where(approvals.c.key_fingerprint == bindparam("fingerprint"), text(IS_PENDING))
)
# With IN instead of two subqueries, PostgreSQL caches a sequential scan while the table is new.
_HAS_FINGERPRINT = Statement(
    select(
        or_(
            exists().where(approvals.c.request_fingerprint == bindparam("request")),
            exists().where(approvals.c.request_fingerprint == bindparam("attempt")),
            exists().where(approvals.c.key_fingerprint == bindparam("key"), text(IS_PENDING)),
        )
    )
)
_LIST_PEERS = Statement(
    _select_full.where(approvals.c.pause_group == bindparam("group"), approvals.c.id != bindparam("approval_id"))
    .order_by(approvals.c.id.desc())
    .limit(_MAX_PEERS)
)
# The concatenations keep the planner on the index of the pause group or of the run.
_select_waiting_of_other_agents = select(approvals.c.id).where(
    approvals.c.project_id + "" == bindparam("project_id"),
    func.coalesce(approvals.c.bound_agent_id, "") != bindparam("agent_id"),
    or_(
        approvals.c.state + "" == State.PENDING.value,
        approvals.c.state + "" == State.RECORDING.value,
        approvals.c.state + "" == State.RESUME_FAILED.value,
        exists().where(tables.jobs.c.approval_id == approvals.c.id, tables.jobs.c.stage == "resume"),
    ),
)
# The two-argument form has its own key space, separate from the locks of the engine.
_LOCK_PAUSE = Statement(
    select(func.pg_advisory_xact_lock(func.hashtext(bindparam("project_id")), func.hashtext(bindparam("pause_key"))))
)
_LIST_WAITING_IN_GROUP = Statement(_select_waiting_of_other_agents.where(approvals.c.pause_group == bindparam("group")))
_LIST_WAITING_IN_RUN = Statement(_select_waiting_of_other_agents.where(approvals.c.run_key == bindparam("run_key")))
_CLEAR_REQUEST_FINGERPRINT = Statement(update(approvals).where(_this_approval).values(request_fingerprint=null()))
_SET_REQUEST_FINGERPRINT = Statement(
    update(approvals).where(_this_approval).values(request_fingerprint=bindparam("fingerprint"))
)
# The concatenation keeps the planner from using a project index instead of `approvals_of_action`.
_same_action = (
    approvals.c.action_key == bindparam("key"),
    approvals.c.id < bindparam("approval_id"),
    approvals.c.project_id + "" == bindparam("project_id"),
)
_GET_PREVIOUS_DECISION = Statement(
    select(approvals.c.id, approvals.c.decision)
    .where(*_same_action, approvals.c.decision.is_not(None))
    .order_by(approvals.c.id.desc())
    .limit(1)
)
_FIND_PENDING_DUPLICATE = Statement(
    select(approvals.c.id).where(*_same_action, approvals.c.state + "" == State.PENDING.value).limit(1)
)
_LIST_LATEST_IDS = Statement(
    select(approvals.c.id)
    .where(approvals.c.project_id == bindparam("project_id"))
    .order_by(approvals.c.id.desc())
    .limit(bindparam("limit"))
)
_INSERT = Statement(insert(approvals))
_INSERT_REQUEST = Statement(
    insert(requests)
    .inline()
    .values(bind_columns(*(column.name for column in requests.c if column is not requests.c.number)))
)
_UPDATE_ASSIGNEE = Statement(update(approvals).where(_this_approval).values(bind_columns("assigned_user_id")))
_UPDATE_FAILING_SINCE = Statement(update(approvals).where(_this_approval).values(bind_columns("failing_since")))
_INSERT_ADDRESSEE = Statement(insert(addressees))
_DELETE_ADDRESSEE = Statement(
    delete(addressees).where(
        addressees.c.user_id == bindparam("user_id"), addressees.c.approval_id == bindparam("approval_id")
    )
)
_UPDATE_STATE = Statement(
    update(approvals).where(_this_approval).values(bind_columns("state", "progress", "usable_until", "execution"))
)
# A decision is never overwritten. A second `decided` event would also violate the index `events_one_decision`.
_UPDATE_WITH_DECISION = Statement(
    update(approvals)
    .where(_this_approval, approvals.c.decision.is_(None))
    .values(bind_columns("state", "progress", "usable_until", "execution", "decision", "verdict", "decided_at"))
)

_decode_decision = msgspec.json.Decoder(Decision).decode
_decode_progress = msgspec.json.Decoder(ApprovalProgress).decode
_decode_pause = msgspec.json.Decoder(Pause).decode


def _decode_approval_row(tx: Transaction, row: Row) -> ApprovalWithProject:
    approval_id, created_at, expires_at, envelope, proposed_sha256, pause, sealed_handle, *mutable_values = row
    tx.declare_size(len(envelope) + len(sealed_handle))
    request = Request.from_json(envelope, proposed_sha256, _decode_pause(pause), sealed_handle)
    return _build_approval(tx, approval_id, created_at, expires_at, request, mutable_values)


def _build_approval(
    tx: Transaction, approval_id: str, created_at: int, expires_at: int, request: Request, mutable_values: Sequence[Any]
) -> ApprovalWithProject:
    """`mutable_values` holds the values of _MUTABLE_COLUMNS."""
    assigned_user_id, state, encoded_decision, encoded_progress, project_id, origin, sealed_settings = mutable_values
    tx.declare_size(request.byte_count + len(encoded_decision or b"") + len(encoded_progress))
    if request.decoded_envelope is None:
        tx.prefetch(lambda: request.envelope)
    project = projects.decode_project(tx.cipher, project_id, origin, sealed_settings)
    decision, progress = encoded_decision and _decode_decision(encoded_decision), _decode_progress(encoded_progress)
    approval = Approval(
        approval_id, project.id, created_at, expires_at, request, assigned_user_id, State(state), decision, progress
    )
    return ApprovalWithProject(approval, project)


def reload_approval(tx: Transaction, approval: Approval, *, lock: bool = False) -> ApprovalWithProject:
    """Return the current state of `approval`. Its request is immutable, so it is reused instead of being read."""
    [row] = tx.fetch_all(_RELOAD_FOR_UPDATE if lock else _RELOAD, approval_id=approval.id)
    return _build_approval(tx, approval.id, approval.created_at, approval.expires_at, approval.request, row)


def get_approval(tx: Transaction, approval_id: str, *, lock: bool = False) -> ApprovalWithProject | None:
    """Performs no authorization. On a caller's behalf, use `authorization.get_visible_approval`."""
    row = tx.fetch_one(_LOCK if lock else _GET, approval_id=approval_id)
    return _decode_approval_row(tx, row) if row else None


def bind_ids(approval_ids: Sequence[str]) -> dict[str, str]:
    """Return the values of ID_PARAMETERS. `approval_ids` must have 1 to MAX_IDS_PER_QUERY elements."""
    return {f"id_{index}": approval_ids[min(index, len(approval_ids) - 1)] for index in range(MAX_IDS_PER_QUERY)}


def list_by_ids(tx: Transaction, approval_ids: Sequence[str]) -> list[Approval]:
    """Performs no authorization. The order is unspecified. `bind_ids` has the limits of `approval_ids`."""
    return [_decode_approval_row(tx, row).approval for row in tx.fetch_all(_LIST_BY_IDS, **bind_ids(approval_ids))]


def lock_approval_and_user(tx: Transaction, approval_id: str, user: User) -> ApprovalWithProject | None:
    """Also return None if `user` was suspended or removed, or got another workspace role, since authentication.

    The user's row gets a shared lock first. A concurrent loss of access therefore either precedes this transaction, or
    waits for it and then sees the vote or grant that it stored.
    """
    row = tx.fetch_one(_LOCK_WITH_USER, approval_id=approval_id, user_id=user.id, user_role=user.role)
    return _decode_approval_row(tx, row) if row else None


def has_fingerprint(tx: Transaction, fingerprint: Fingerprint, attempt_fingerprint: Fingerprint | None) -> bool:
    """Return whether `lock_same_request` or `lock_undecided_with_key` would find an approval for either argument."""
    return bool(
        tx.fetch_scalar(
            _HAS_FINGERPRINT,
            key=bytes.fromhex(fingerprint.key),
            request=bytes.fromhex(fingerprint.request),
            attempt=bytes.fromhex((attempt_fingerprint or fingerprint).request),
        )
    )


def lock_same_request(tx: Transaction, fingerprint: Fingerprint) -> Approval | None:
    row = tx.fetch_one(_LOCK_BY_REQUEST, fingerprint=bytes.fromhex(fingerprint.request))
    return _decode_approval_row(tx, row).approval if row else None


def lock_undecided_with_key(tx: Transaction, fingerprint: Fingerprint) -> Approval | None:
    row = tx.fetch_one(_LOCK_PENDING_BY_KEY, fingerprint=bytes.fromhex(fingerprint.key))
    return _decode_approval_row(tx, row).approval if row else None


def list_peers(tx: Transaction, approval: Approval) -> list[Approval]:
    """Return up to _MAX_PEERS other approvals of the same pause group, newest first."""
    group = approval.request.pause.group
    rows = tx.fetch_all(_LIST_PEERS, group=group, approval_id=approval.id) if group else []
    return [_decode_approval_row(tx, row).approval for row in rows]


def lock_pause(tx: Transaction, approval: Approval) -> None:
    """Serialize transactions on the pause group of `approval`, or else its run. SQLite has only one writer."""
    if tx.database.dialect.name == "postgresql":
        pause = approval.request.pause
        tx.execute(
            _LOCK_PAUSE, project_id=approval.project_id, pause_key=str(pause.group or compute_run_key(pause.run_id))
        )


def iter_waiting_approvals_of_other_agents(tx: Transaction, approval: Approval, agent_id: str) -> Iterator[Approval]:
    """Yield the undelivered approvals in the pause group of `approval`, or else its run, that `agent_id` cannot see."""
    pause = approval.request.pause
    statement = _LIST_WAITING_IN_GROUP if pause.group else _LIST_WAITING_IN_RUN
    values = {"group": pause.group, "run_key": compute_run_key(pause.run_id), "agent_id": agent_id}
    for (approval_id,) in tx.fetch_all(statement, project_id=approval.project_id, **values):
        if result := get_approval(tx, approval_id):
            yield result.approval


def _compute_action_key(approval: Approval) -> int:
    """Hash the project id, action name and arguments. A match only produces a hint, so 63 bits are enough."""
    hash_input = f"{approval.project_id} {approval.request.proposed_sha256} {approval.envelope.action.name}"
    return int.from_bytes(hashlib.sha256(hash_input.encode()).digest()[:8]) >> 1


def find_previous_rejection(tx: Transaction, approval: Approval) -> PreviousRejection | None:
    """Return the latest decision on an identical, older action, if that decision was a rejection."""
    row = tx.fetch_one(
        _GET_PREVIOUS_DECISION,
        key=_compute_action_key(approval),
        approval_id=approval.id,
        project_id=approval.project_id,
    )
    if row is None:
        return None
    approval_id, encoded_decision = row
    decision = _decode_decision(encoded_decision)
    return PreviousRejection(approval_id, decision) if decision.verdict == "reject" else None


def has_pending_duplicate(tx: Transaction, approval: Approval) -> bool:
    """Return whether an older approval of an identical action is still pending."""
    return bool(
        tx.fetch_all(
            _FIND_PENDING_DUPLICATE,
            key=_compute_action_key(approval),
            approval_id=approval.id,
            project_id=approval.project_id,
        )
    )


def iter_latest_approvals(tx: Transaction, project_id: str, limit: int) -> Iterator[Approval]:
    """Yield the project's newest approvals. They are loaded lazily, since each can take megabytes."""
    for (approval_id,) in tx.fetch_all(_LIST_LATEST_IDS, project_id=project_id, limit=limit):
        if result := get_approval(tx, approval_id):
            yield result.approval


def clear_request_fingerprint(tx: Transaction, approval: Approval) -> None:
    """Allow an identical request to create a new approval."""
    tx.execute(_CLEAR_REQUEST_FINGERPRINT, approval_id=approval.id)


def set_request_fingerprint(tx: Transaction, approval: Approval, fingerprint: Fingerprint) -> None:
    tx.execute(_SET_REQUEST_FINGERPRINT, approval_id=approval.id, fingerprint=bytes.fromhex(fingerprint.request))


def insert_approval(tx: Transaction, approval: Approval, project: Project, fingerprint: Fingerprint | None) -> None:
    request, decision = approval.request, approval.decision
    headline, search_text = tx.compute(
        lambda: ("listing", approval.id),
        lambda _: listing.build_listing(approval, project),
    )
    tx.execute(
        _INSERT,
        id=approval.id,
        project_id=approval.project_id,
        state=approval.state.value,
        created_at=approval.created_at,
        expires_at=approval.expires_at,
        assigned_user_id=approval.assigned_user_id,
        risk=classify_risk(request.envelope.risk_tier),
        verdict=decision and decision.verdict,
        decided_at=decision and decision.at,
        failing_since=None,
        action_key=_compute_action_key(approval),
        key_fingerprint=fingerprint and bytes.fromhex(fingerprint.key),
        request_fingerprint=fingerprint and bytes.fromhex(fingerprint.request),
        bound_agent_id=approval.bound_agent_id,
        pause_group=request.pause.group,
        run_key=compute_run_key(run_id) if (run_id := approval.agent_run_id) else None,
        action_name=request.envelope.action.name.encode(),
        decision=decision and dumps(decision),
        progress=dumps(approval.progress),
        usable_until=_get_indexed_validity(approval),
        execution=get_execution_status(approval),
    )
    tx.execute(
        _INSERT_REQUEST,
        approval_id=approval.id,
        headline=dumps(headline),
        proposed_sha256=request.proposed_sha256,
        pause=dumps(request.pause),
        sealed_handle=request.sealed_handle,
        search_text=search_text,
        envelope=request.envelope_json,
    )
    _update_addressees(tx, approval.id, set(), approval.recipient_ids)


def _get_indexed_validity(approval: Approval) -> int | None:
    return approval.progress.usable_until if usability.is_unused(approval) else None


def _update_addressees(tx: Transaction, approval_id: str, previous_user_ids: set[str], user_ids: set[str]) -> None:
    for user_id in previous_user_ids ^ user_ids:
        tx.execute(
            _INSERT_ADDRESSEE if user_id in user_ids else _DELETE_ADDRESSEE, user_id=user_id, approval_id=approval_id
        )


def update_approval(tx: Transaction, previous: Approval, approval: Approval) -> None:
    """`previous` is the approval as it was read under the row lock."""
    values = {
        "approval_id": approval.id,
        "state": approval.state.value,
        "progress": dumps(approval.progress),
        "usable_until": _get_indexed_validity(approval),
        "execution": get_execution_status(approval),
    }
    if approval.assigned_user_id != previous.assigned_user_id:
        tx.execute(_UPDATE_ASSIGNEE, approval_id=approval.id, assigned_user_id=approval.assigned_user_id)
    if bool(approval.progress.retries) != bool(previous.progress.retries):
        tx.execute(
            _UPDATE_FAILING_SINCE, approval_id=approval.id, failing_since=tx.now if approval.progress.retries else None
        )
    _update_addressees(tx, approval.id, previous.recipient_ids, approval.recipient_ids)
    decision = approval.decision
    if decision is None or decision is previous.decision:
        tx.execute(_UPDATE_STATE, **values)
    else:
        tx.execute(
            _UPDATE_WITH_DECISION, **values, decision=dumps(decision), verdict=decision.verdict, decided_at=decision.at
        )
