"""Lookups on behalf of a caller. A row that the caller may not see raises NotFoundError, as a missing one does."""

from sayso.domain import access
from sayso.domain.access import ProjectKey, ProjectRole, User
from sayso.domain.approval import Approval
from sayso.domain.project import Project
from sayso.protocol.errors import NotFoundError
from sayso.protocol.ids import is_id
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals, projects, suspensions, users


def get_approval_or_raise(tx: Transaction, approval_id: str, *, lock: bool = False) -> tuple[Approval, Project]:
    """Checks no permissions."""
    approval_with_project = approvals.get_approval(tx, approval_id, lock=lock) if is_id(approval_id) else None
    if approval_with_project is None:
        raise NotFoundError("approval")
    return approval_with_project


def get_approval_for_key(
    tx: Transaction, key: ProjectKey, approval_id: str, *, lock: bool = False
) -> tuple[Approval, Project]:
    """An erased approval counts as missing, because its args can no longer be returned."""
    approval, project = get_approval_or_raise(tx, approval_id, lock=lock)
    is_of_other_agent = key.agent_id is not None and approval.bound_agent_id != key.agent_id
    if project.id != key.project.id or is_of_other_agent or approval.progress.is_erased:
        raise NotFoundError("approval")
    return approval, project


def get_visible_approval(
    tx: Transaction, user: User, approval_id: str, *, lock: bool = False
) -> tuple[Approval, Project, ProjectRole]:
    approval, project = _lock_approval(tx, user, approval_id) if lock else get_approval_or_raise(tx, approval_id)
    if (role := users.get_project_role(tx, user, project.id)) is None:
        raise NotFoundError("approval")
    return approval, project, role


def _lock_approval(tx: Transaction, user: User, approval_id: str) -> tuple[Approval, Project]:
    approval_with_project = approvals.lock_approval_and_user(tx, approval_id, user) if is_id(approval_id) else None
    if approval_with_project is None:
        raise NotFoundError("approval")
    return approval_with_project


def lock_actionable_approval(tx: Transaction, user: User, approval_id: str) -> tuple[Approval, Project]:
    approval, project, role = get_visible_approval(tx, user, approval_id, lock=True)
    access.require_can_decide(role)
    return approval, project


def get_visible_project(
    tx: Transaction, user: User, project_id: str, *, lock: bool = False
) -> tuple[Project, ProjectRole]:
    project = projects.get_project(tx, project_id, lock=lock) if is_id(project_id) else None
    if project is None or (role := users.get_project_role(tx, user, project.id)) is None:
        raise NotFoundError("project")
    return project, role


def get_administered_project(tx: Transaction, user: User, project_id: str, *, lock: bool = False) -> Project:
    project, role = get_visible_project(tx, user, project_id, lock=lock)
    access.require_project_admin(role)
    return project


def get_user_or_raise(tx: Transaction, user_id: str) -> User:
    """The user may be suspended."""
    user = suspensions.get_account(tx, user_id) if is_id(user_id) else None
    if user is None:
        raise NotFoundError("user")
    return user
