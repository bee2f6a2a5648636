"""Validates and saves a project's rules."""

from msgspec.structs import replace

from sayso.channels import CHANNELS
from sayso.domain import rules
from sayso.domain.access import User
from sayso.domain.project import Project
from sayso.domain.relying_party import RelyingPartyError, get_relying_party
from sayso.domain.rules import RuleSet, Then
from sayso.protocol.errors import ConflictError, InvalidFieldError
from sayso.services.core import authorization
from sayso.services.core.context import Context
from sayso.services.projects import rule_versions
from sayso.services.projects.reviewer_references import ReviewerResolver
from sayso.store.engine.database import Transaction
from sayso.store.queries import projects, users


async def save_rules(ctx: Context, user: User, project_id: str, draft: RuleSet) -> RuleSet:
    def save_rule_set(tx: Transaction) -> RuleSet:
        users.lock_users(tx)
        project = authorization.get_administered_project(tx, user, project_id, lock=True)
        if draft.version not in (None, project.rules.version):
            raise ConflictError(
                f"version {draft.version} does not match the current version {project.rules.version}. "
                "Reload the rules and retry.",
                code="rules_changed",
            )
        _check_relying_party(ctx.settings.public_url, draft)
        resolved = resolve_draft(tx, project.id, draft, lock=True)
        if resolved.rules != project.rules.rules:
            project = replace(project, rules=resolved.model_copy(update={"version": (project.rules.version or 0) + 1}))
            projects.update_project(tx, project)
            record_rule_set(tx, user, project)
        return project.rules

    return await ctx.db.write(save_rule_set)


def _check_relying_party(public_url: str, draft: RuleSet) -> None:
    """Raise InvalidFieldError if a rule requires a passkey, and no browser could use one at `public_url`."""
    for index, rule in enumerate(draft.rules):
        if rule.then.require_passkey:
            try:
                get_relying_party(public_url)
            except RelyingPartyError as error:
                raise InvalidFieldError(f"rules.{index}.then.requirePasskey", error.reason, code=error.code) from None


def record_rule_set(tx: Transaction, user: User, project: Project) -> None:
    """Keep `project.rules` for the approvals that will be created under this version, and log the change."""
    projects.insert_rule_set(tx, project)
    rule_versions.record_version(tx, user, project, project.rules.version or 0)


def resolve_draft(tx: Transaction, project_id: str, draft: RuleSet, *, lock: bool = False) -> RuleSet:
    """Return `draft` with user ids in place of emails. `lock` blocks the deletion of the teams that it names.

    Raise InvalidFieldError if it is invalid, or names an unknown channel or team, or a user who cannot decide.
    """
    rules.validate_draft(draft)
    resolver, resolved_rules = ReviewerResolver(tx, project_id, lock=lock), []
    for index, rule in enumerate(draft.rules):
        then, path = rule.then.dump_by_alias(), f"rules.{index}.then"
        for field in ("reviewers", "escalateTo"):
            if field in then:
                then[field] = resolver.resolve_references(f"{path}.{field}", then[field])
        for name in rule.then.channels or ():
            CHANNELS.get_or_raise(f"{path}.channels", name)
        try:  # An id and an email of the same user can leave too few reviewers for the quorum.
            resolved_rules.append(rule.model_copy(update={"then": Then.parse(then)}))
        except InvalidFieldError as error:
            raise InvalidFieldError(path, error.reason) from None
    return draft.model_copy(update={"rules": resolved_rules})
