"""The versions of a project's rules: their events in the signed log, and their text for anyone who can read it.

Stored versions are handled as JSON, because an old one may not pass the current validation.
"""

import hmac
from typing import NamedTuple

from sayso.domain import access
from sayso.domain.access import ProjectRole, User
from sayso.domain.project import Project
from sayso.domain.redaction import Redactor
from sayso.evidence.configuration_events import ConfigurationEvent, get_rules_subject
from sayso.protocol.errors import NotFoundError
from sayso.protocol.exact_json import JsonObject, loads
from sayso.services.core import access_events, authorization
from sayso.services.core.change_log import SERVER, Actor, Change, record_change
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import configuration_events, projects, suspensions

_MAX_VERSION_DIGITS = 9
# Changing this key derivation label invalidates the condition digests in existing events.
_CONDITION_KEY_LABEL = "rule conditions {project_id} {version}"


class RuleVersion(NamedTuple):
    project: Project
    role: ProjectRole
    version: int
    rules: list[JsonObject]
    previous_rules: list[JsonObject]
    reviewer_names: dict[str, str]  # By user id, for `rules` and `previous_rules`.
    event: ConfigurationEvent | None
    condition_key: str | None  # Opens the event's `condition_digests`. None if `rules` may be redacted.


def _derive_condition_key(tx: Transaction, project_id: str, version: int) -> str:
    """Without a key, a reader could confirm a guess of a redacted secret against its digest."""
    return tx.database.cipher.derive_key(_CONDITION_KEY_LABEL.format(project_id=project_id, version=version)).hex()


def _redact_rules(rules: list[JsonObject], redactor: Redactor) -> list[JsonObject]:
    """A condition can compare an arg with a secret."""
    return [rule | {"when": redactor.redact_condition(rule["when"])} for rule in rules]


def _list_reviewer_references(rules: list[JsonObject]) -> list[str]:
    effects = [rule.get("then", {}) for rule in rules]
    return sorted({item for then in effects for field in ("reviewers", "escalateTo") for item in then.get(field) or ()})


def _get_reviewer_names(tx: Transaction, rules: list[JsonObject]) -> dict[str, str]:
    accounts = (suspensions.get_account(tx, reference) for reference in _list_reviewer_references(rules))
    return {user.id: user.decider.display for user in accounts if user}


def record_version(tx: Transaction, actor: Actor, project: Project, version: int, *, is_baseline: bool = False) -> None:
    rules = projects.get_stored_rules(tx, project.id, version)
    redacted_rules = _redact_rules(rules, Redactor(project, for_page=False))
    data = {
        "version": version,
        "rules": redacted_rules,
        "reviewers": _get_reviewer_names(tx, rules),
        "redacted": redacted_rules != rules,
        "baseline": is_baseline,
    }
    if redacted_rules != rules:  # Otherwise the log would not determine the conditions that decided.
        key = _derive_condition_key(tx, project.id, version).encode()
        data["condition_digests"] = [hmac.new(key, rule["when"].encode(), "sha256").hexdigest() for rule in rules]
    names = ", ".join(rule["name"] for rule in rules) or "none"
    description = f"{'Recorded' if is_baseline else 'Saved'} version {version} of the rules: {names}"
    record_change(tx, actor, project.id, Change("rules_saved", get_rules_subject(version), data, description))
    access_events.ensure_teams_recorded(tx, actor, project.id, _list_reviewer_references(rules))


def record_stored_versions(tx: Transaction, project: Project) -> None:
    """Record each version that has no event, marked as a baseline: its author and time are unknown."""
    for version in range(1, (project.rules.version or 0) + 1):
        if not configuration_events.has_event(tx, project.id, "rules_saved", get_rules_subject(version)):
            record_version(tx, SERVER, project, version, is_baseline=True)


async def get_version(db: Database, user: User, project_id: str, raw_version: str, *, for_page: bool) -> RuleVersion:
    """Version 0 has no rules. Secrets are redacted on a page, and in the API for a reader."""

    def load_version(tx: Transaction) -> RuleVersion:
        project, role = authorization.get_visible_project(tx, user, project_id)
        is_number = raw_version.isascii() and raw_version.isdecimal() and len(raw_version) <= _MAX_VERSION_DIGITS
        if not is_number or (version := int(raw_version)) > (project.rules.version or 0):
            raise NotFoundError("rule version")
        rules, previous_rules = (projects.get_stored_rules(tx, project.id, number) for number in (version, version - 1))
        is_redacted = for_page or not access.can_decide(role)
        condition_key = None if is_redacted else _derive_condition_key(tx, project.id, version)
        if is_redacted:
            redactor = Redactor(project, for_page=False)
            rules, previous_rules = _redact_rules(rules, redactor), _redact_rules(previous_rules, redactor)
        body = configuration_events.find_body(tx, project.id, get_rules_subject(version))
        event = loads(body, type=ConfigurationEvent) if body else None
        # The event still names a reviewer who has since been removed.
        names = (event.data["reviewers"] if event else {}) | _get_reviewer_names(tx, rules + previous_rules)
        return RuleVersion(project, role, version, rules, previous_rules, names, event, condition_key)

    return await db.read(load_version)
