"""The pending approvals to check for an unreachable quorum, and the approvals and rules that were found to have one."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import bindparam, case, delete, exists, func, select, text

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Row, Statement
from sayso.store.queries.users import IS_ACTIVE
from sayso.store.tables import (
    IS_OPEN,
    IS_PENDING,
    Id,
    activity,
    approvals,
    events,
    logs,
    members,
    project_teams,
    requests,
    rule_sets,
    team_members,
    unsatisfiable_approvals,
    unsatisfiable_rules,
    users,
)

PAGE_SIZE = 500
_MAX_ENVELOPE_BYTES = 8 * 1024
# More than one id, because on PostgreSQL an entry can commit after another with a higher id.
_ACTIVITY_WINDOW_SIZE = 50

_project_id = bindparam("project", type_=Id)
_is_undecided = (text(IS_PENDING), approvals.c.expires_at > bindparam("now"))
_flagged, _rules = unsatisfiable_approvals.c, unsatisfiable_rules.c
_is_flagged_and_undecided = exists().where(approvals.c.id == _flagged.approval_id, *_is_undecided)
_select_candidates = (
    select(
        approvals.c.id,
        approvals.c.progress,
        case((func.length(requests.c.envelope) <= _MAX_ENVELOPE_BYTES, requests.c.envelope)),
    )
    .join_from(approvals, requests)
    .where(*_is_undecided)
)

_LIST_LATEST_ACTIVITY_IDS = Statement(select(activity.c.id).order_by(activity.c.id.desc()).limit(_ACTIVITY_WINDOW_SIZE))
_LIST_LOG_SIZES = Statement(select(logs.c.project_id, logs.c.size))
_LIST_TEAM_MEMBERS = Statement(select(team_members.c.user_id, team_members.c.team))
_LIST_ADMINS_AND_INACTIVE = Statement(select(users.c.id, IS_ACTIVE).where((users.c.role != "member") | ~IS_ACTIVE))
_PROJECT_INPUT_STATEMENTS = (
    Statement(select(members.c.project_id, members.c.user_id, members.c.role)),
    Statement(select(project_teams.c.project_id, project_teams.c.team, project_teams.c.role)),
    Statement(select(rule_sets.c.project_id, func.max(rule_sets.c.version)).group_by(rule_sets.c.project_id)),
)
_LIST_PAGE = Statement(
    # IS_OPEN and the concatenation select the index of open approvals, not that of all the project's approvals.
    _select_candidates.where(text(f"({IS_OPEN})"), approvals.c.project_id + "" == _project_id)
    .where(approvals.c.id > bindparam("after"))
    .order_by(approvals.c.id)
    .limit(PAGE_SIZE)
)
_LIST_CHANGED = Statement(
    _select_candidates.where(
        approvals.c.id.in_(
            select(events.c.approval_id).where(
                events.c.project_id == _project_id,
                events.c.log_index >= bindparam("start"),
                events.c.log_index < bindparam("end"),
            )
        )
    )
)
_LIST_FLAGGED_IDS = Statement(select(_flagged.approval_id).where(_flagged.project_id == _project_id))
_LIST_PROJECTS_WITH_APPROVALS = Statement(select(_flagged.project_id).distinct())
_SUMMARIZE_FLAGGED = Statement(
    select(_flagged.project_id, func.count(), func.min(_flagged.approval_id))
    .where(_is_flagged_and_undecided)
    .group_by(_flagged.project_id)
    .order_by(_flagged.project_id)
)
_INSERT_APPROVAL = Statement(
    lambda insert: insert(unsatisfiable_approvals).on_conflict_do_nothing().returning(_flagged.approval_id)
)
_DELETE_APPROVAL = Statement(
    delete(unsatisfiable_approvals).where(
        _flagged.project_id == _project_id, _flagged.approval_id == bindparam("approval_id")
    )
)
_LIST_RULE_NAMES = Statement(select(_rules.rule_name).where(_rules.project_id == _project_id))
_LIST_PROJECTS_WITH_RULES = Statement(select(_rules.project_id).distinct().order_by(_rules.project_id))
_INSERT_RULE = Statement(lambda insert: insert(unsatisfiable_rules).on_conflict_do_nothing())
_DELETE_RULE = Statement(
    delete(unsatisfiable_rules).where(_rules.project_id == _project_id, _rules.rule_name == bindparam("name"))
)


class Candidate(NamedTuple):
    """An undecided approval, as stored."""

    approval_id: str
    encoded_progress: bytes
    encoded_envelope: bytes | None  # None if it exceeds _MAX_ENVELOPE_BYTES.


class FlaggedApprovals(NamedTuple):
    project_id: str
    approval_count: int
    oldest_approval_id: str


def list_latest_activity_ids(tx: Transaction) -> list[str]:
    return [entry_id for (entry_id,) in tx.fetch_all(_LIST_LATEST_ACTIVITY_IDS)]


def get_log_sizes(tx: Transaction) -> dict[str, int]:
    return dict(tx.fetch_all(_LIST_LOG_SIZES))


def compute_input_hashes(tx: Transaction) -> defaultdict[str, int]:
    """Return a hash, by project id, of all rows that determine the project's reviewers and rules.

    Teams are not expanded, so the cost does not grow with the number of projects that a team has joined.
    """
    workspace_hash = hash(frozenset(tx.fetch_all(_LIST_ADMINS_AND_INACTIVE) + tx.fetch_all(_LIST_TEAM_MEMBERS)))
    project_rows = defaultdict[str, set[Row]](set)
    for statement in _PROJECT_INPUT_STATEMENTS:
        for row in tx.fetch_all(statement):
            project_rows[row[0]].add(row)
    hashes = {project_id: hash((workspace_hash, frozenset(rows))) for project_id, rows in project_rows.items()}
    return defaultdict(lambda: workspace_hash, hashes)


def get_teams_by_user(tx: Transaction) -> dict[str, frozenset[str]]:
    references = defaultdict[str, set[str]](set)
    for user_id, reference in tx.fetch_all(_LIST_TEAM_MEMBERS):
        references[user_id].add(reference)
    return {user_id: frozenset(user_references) for user_id, user_references in references.items()}


def list_candidates(tx: Transaction, project_id: str, after_id: str) -> list[Candidate]:
    """Return the next PAGE_SIZE undecided approvals, in id order."""
    return [Candidate(*row) for row in tx.fetch_all(_LIST_PAGE, project=project_id, after=after_id, now=tx.now)]


def list_changed_candidates(tx: Transaction, project_id: str, log_range: range) -> list[Candidate]:
    """Return the undecided approvals that have an event in `log_range` of the project's log."""
    rows = tx.fetch_all(_LIST_CHANGED, project=project_id, start=log_range.start, end=log_range.stop, now=tx.now)
    return [Candidate(*row) for row in rows]


def list_flagged_ids(tx: Transaction, project_id: str) -> set[str]:
    return {approval_id for (approval_id,) in tx.fetch_all(_LIST_FLAGGED_IDS, project=project_id)}


def list_projects_with_flagged_approvals(tx: Transaction) -> set[str]:
    return {project_id for (project_id,) in tx.fetch_all(_LIST_PROJECTS_WITH_APPROVALS)}


def summarize_flagged_approvals(tx: Transaction) -> list[FlaggedApprovals]:
    return [FlaggedApprovals(*row) for row in tx.fetch_all(_SUMMARIZE_FLAGGED, now=tx.now)]


def flag_approval(tx: Transaction, project_id: str, approval_id: str) -> bool:
    """Return False if it was already flagged."""
    return bool(tx.fetch_all(_INSERT_APPROVAL, project_id=project_id, approval_id=approval_id))


def unflag_approval(tx: Transaction, project_id: str, approval_id: str) -> None:
    tx.execute(_DELETE_APPROVAL, project=project_id, approval_id=approval_id)


def list_flagged_rule_names(tx: Transaction, project_id: str) -> set[str]:
    return {name.decode() for (name,) in tx.fetch_all(_LIST_RULE_NAMES, project=project_id)}


def list_projects_with_flagged_rules(tx: Transaction) -> list[str]:
    return [project_id for (project_id,) in tx.fetch_all(_LIST_PROJECTS_WITH_RULES)]


def flag_rule(tx: Transaction, project_id: str, rule_name: str) -> None:
    tx.execute(_INSERT_RULE, project_id=project_id, rule_name=rule_name.encode())


def unflag_rule(tx: Transaction, project_id: str, rule_name: str) -> None:
    tx.execute(_DELETE_RULE, project=project_id, name=rule_name.encode())
