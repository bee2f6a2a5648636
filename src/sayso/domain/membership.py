"""A user's roles in one project, and the one that is in force."""

from typing import NamedTuple

from sayso.domain.access import PROJECT_ROLES_ASCENDING, ProjectRole, User

WORKSPACE_SOURCE = "workspace"
DIRECT_SOURCE = "direct"


class SourcedRole(NamedTuple):
    role: ProjectRole
    source: str  # WORKSPACE_SOURCE, DIRECT_SOURCE or a team reference.


class ProjectMember(NamedTuple):
    user: User
    direct_role: ProjectRole | None
    team_roles: dict[str, ProjectRole]  # By team reference.

    @property
    def effective_role(self) -> SourcedRole | None:
        """The highest role, or None for a suspended user. Of equal roles, the workspace's wins, then the direct one."""
        if self.user.is_suspended:
            return None
        if self.user.is_admin:
            return SourcedRole("admin", WORKSPACE_SOURCE)
        roles = [SourcedRole(self.direct_role, DIRECT_SOURCE)] if self.direct_role else []
        roles += [SourcedRole(role, reference) for reference, role in sorted(self.team_roles.items())]
        return max(roles, key=lambda candidate: PROJECT_ROLES_ASCENDING.index(candidate.role), default=None)
