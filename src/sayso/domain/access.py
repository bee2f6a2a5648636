"""Caller types and role-based permission checks."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from sayso.domain.project import Project
from sayso.protocol.decisions import Decider
from sayso.protocol.envelope import APPROVING, Envelope, Verdict
from sayso.protocol.errors import ForbiddenError

WorkspaceRole = Literal["owner", "admin", "member"]
ProjectRole = Literal["admin", "user", "reader"]
PROJECT_ROLES_ASCENDING: tuple[ProjectRole, ...] = ("reader", "user", "admin")


class User(msgspec.Struct, frozen=True):
    id: str
    email: str
    name: str | None
    role: WorkspaceRole
    channel: str = "api"
    token_expires_at: int | None = None  # The expiry of the personal token that the caller authenticated with.
    is_suspended: bool = False  # Only the queries in `suspensions` return a suspended user.

    @property
    def is_admin(self) -> bool:
        return self.role != "member"

    @property
    def decider(self) -> Decider:
        return Decider("human", self.id, f"{self.name} <{self.email}>" if self.name else self.email)


class ProjectKey(msgspec.Struct, frozen=True):
    """A caller with a project key. It is a separate type, so a service that requires a `User` cannot receive it."""

    id: str
    project: Project
    name: str
    agent_id: str | None = None
    channel: str = "api"

    @property
    def decider(self) -> Decider:
        return Decider("service", self.id, "the project's key")


Caller = User | ProjectKey


def get_highest_role(roles: Iterable[ProjectRole]) -> ProjectRole | None:
    return max(roles, key=PROJECT_ROLES_ASCENDING.index, default=None)


def can_decide(role: ProjectRole) -> bool:
    return role != "reader"


def require_can_decide(role: ProjectRole) -> None:
    if not can_decide(role):
        raise ForbiddenError("Your role in this project is reader: you can watch, but not act.")


def require_project_admin(role: ProjectRole) -> None:
    if role != "admin":
        raise ForbiddenError("Only an admin of this project can do that.")


def require_workspace_admin(user: User) -> None:
    if not user.is_admin:
        raise ForbiddenError("Only an owner or admin of the workspace can do that.")


def require_can_manage_roles(user: User, *roles: WorkspaceRole) -> None:
    """Raise ForbiddenError unless `user` may manage a user whose current or new role is in `roles`."""
    require_workspace_admin(user)
    if "owner" in roles and user.role != "owner":
        raise ForbiddenError("Only an owner can add, change or remove an owner.")


def is_own_request(user: User, envelope: Envelope) -> bool:
    return envelope.requested_by == user.email


def require_not_own_request(user: User, envelope: Envelope, verdict: Verdict) -> None:
    if verdict in APPROVING and is_own_request(user, envelope):
        raise ForbiddenError(
            "This was requested on your behalf, so someone else has to approve it.", code="own_request"
        )
