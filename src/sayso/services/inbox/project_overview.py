"""The list of a user's projects, with the conditions that keep their decisions or notifications from arriving."""

from typing import NamedTuple

from sayso.domain.access import ProjectRole, User
from sayso.domain.approval import State
from sayso.domain.project import Project
from sayso.services.core.context import Context
from sayso.services.notifications import dispatch
from sayso.store.engine.database import Transaction
from sayso.store.queries import projects, queues


class ProjectRow(NamedTuple):
    project: Project
    role: ProjectRole
    undelivered_count: int
    unstored_count: int  # Decisions that wait for a failing sink.
    has_failing_channel: bool  # Only set for the project's admins.


class ProjectOverview(NamedTuple):
    rows: list[ProjectRow]
    undecodable_names: list[str]


async def get_project_overview(ctx: Context, user: User) -> ProjectOverview:
    def load_overview(tx: Transaction) -> ProjectOverview:
        stuck_counts, names = queues.count_stuck_deliveries(tx), projects.get_project_names(tx, user)
        failing_ids = {failure.project_id for failure in dispatch.find_channel_failures(tx, ctx, user)}
        rows = [
            ProjectRow(
                project,
                role,
                undelivered_count=stuck_counts.get((project.id, State.RESUME_FAILED), 0),
                unstored_count=stuck_counts.get((project.id, State.RECORDING), 0),
                has_failing_channel=project.id in failing_ids,
            )
            for project, role in projects.list_visible_projects(tx, user)
        ]
        decodable_ids = {row.project.id for row in rows}
        return ProjectOverview(rows, [name for project_id, name in names.items() if project_id not in decodable_ids])

    return await ctx.db.read(load_overview)
