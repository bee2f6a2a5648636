"""The projects that a user can audit, with what the verification of each one needs."""

from functools import partial
from typing import Literal, NamedTuple

from sayso.domain.access import User
from sayso.domain.project import Project
from sayso.services.evidence import signed_log
from sayso.sinks import get_project_sink, get_sink_settings
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import configuration_events, projects

# Where the events are that an auditor needs: in the archive, in a write-only sink, partly in a
# sink that the project used earlier, or nowhere.
type EventLocation = Literal["archive", "sink", "previous_sink", "none"]


class AuditableProject(NamedTuple):
    project: Project
    verifier_key: str
    event_location: EventLocation


async def list_auditable_projects(db: Database, user: User) -> list[AuditableProject]:
    return await db.read(
        lambda tx: [
            AuditableProject(
                project, str(signed_log.create_signer(db, project.id).key), _get_event_location(tx, project)
            )
            for project, _ in projects.list_visible_projects(tx, user)
        ]
    )


def _get_event_location(tx: Transaction, project: Project) -> EventLocation:
    sink = get_project_sink(project)
    if sink.keeps_events_in_database or sink.readable_prefix(get_sink_settings(project)) is not None:
        return "previous_sink" if _has_previous_remote_sink(tx, project) else "archive"
    return "none" if sink.name == "none" else "sink"


def _has_previous_remote_sink(tx: Transaction, project: Project) -> bool:
    """Read the recorded changes of the sink, because looking for unreadable events would scan the whole project."""
    list_previous_values = partial(configuration_events.list_previous_values, tx, project.id)
    readable_types = (None, "database", "none", project.config.evidence_sink_type)
    readable_buckets = (None, project.values.get("evidenceSinkS3Bucket"))
    return any(sink_type not in readable_types for sink_type in list_previous_values("evidenceSinkType")) or any(
        bucket not in readable_buckets for bucket in list_previous_values("evidenceSinkS3Bucket")
    )
