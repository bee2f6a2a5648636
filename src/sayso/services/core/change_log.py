"""Records a configuration change as an Activity entry and as an event in the signed log of each affected project.

Call these functions in the transaction of the change. An event is permanent and readers can export it, so `data` must
hold no secret and no content of an approval. `actor` is None for an operator with direct database access.
"""

from collections.abc import Iterable
from typing import NamedTuple

from sayso.domain.access import Caller
from sayso.evidence.configuration_events import ConfigurationEventType
from sayso.protocol.decisions import Decider
from sayso.protocol.exact_json import JsonObject
from sayso.store.engine.database import Transaction
from sayso.store.queries import activity, configuration_events

type Actor = Caller | Decider | None

# The actor of a change that the server makes by itself, such as a periodic erasure.
SERVER = Decider("service", "sayso", "Sayso")


class Change(NamedTuple):
    event_type: ConfigurationEventType
    subject: str  # Identifies the changed object, such as a key, a user or an approval.
    data: JsonObject
    description: str  # The text of the Activity entry, which the project's readers can see.
    admin_description: str | None = None  # Replaces `description` for the project's admins.


def record_change(tx: Transaction, actor: Actor, project_id: str, change: Change) -> None:
    _record_in_project(tx, _get_decider(actor), project_id, change, is_copy=False)


def record_workspace_change(tx: Transaction, actor: Actor, project_ids: Iterable[str], change: Change) -> None:
    """Record a change to a user or a team once for the workspace, and in each of `project_ids`."""
    decider = _get_decider(actor)
    activity.insert_entry(tx, decider, change.description, event_type=change.event_type)
    for project_id in sorted(set(project_ids)):
        _record_in_project(tx, decider, project_id, change, is_copy=True)


def _get_decider(actor: Actor) -> Decider | None:
    return actor if actor is None or isinstance(actor, Decider) else actor.decider


def _record_in_project(
    tx: Transaction, actor: Decider | None, project_id: str, change: Change, *, is_copy: bool
) -> None:
    event_id = configuration_events.insert_event(tx, project_id, change.event_type, change.subject, actor, change.data)
    activity.insert_entry(
        tx,
        actor,
        change.admin_description or change.description,
        project_id=project_id,
        reader_change=change.description,
        event_id=event_id,
        event_type=change.event_type,
        is_copy=is_copy,
    )
