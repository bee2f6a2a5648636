"""The query parameters of an audit archive, and the projects and the period that they select."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from sayso.domain.access import User
from sayso.domain.project import Project
from sayso.evidence.audit_manifest import MAX_PROJECTS
from sayso.evidence.decision_filters import (
    DecisionFilters,
    DecisionOutcome,
    normalize_outcome_filter,
    parse_reviewer_filter,
)
from sayso.protocol.errors import InvalidFieldError, NotFoundError
from sayso.protocol.models import MAX_NAME_LENGTH, Name
from sayso.protocol.periods import PeriodParameters, ResolvedPeriod
from sayso.store.engine.database import Transaction
from sayso.store.queries import projects as project_queries

_FilterValue = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_NAME_LENGTH)]


class AuditSelection(NamedTuple):
    projects: list[Project]
    period: ResolvedPeriod  # Its start is None if the request had none.
    start: int
    end: int
    filters: DecisionFilters
    now: int


class AuditQuery(PeriodParameters, extra="forbid"):
    """Unknown parameters are rejected, because a misspelled filter would silently widen the report."""

    project: list[Name] = Field(
        [], max_length=MAX_PROJECTS, description="A project's id or name. Repeatable. Default: all that you can read."
    )
    agent_id: _FilterValue = ""
    system_id: _FilterValue = ""
    action: _FilterValue = Field("", description="An action's name.")
    reviewer: Annotated[_FilterValue, AfterValidator(parse_reviewer_filter)] = Field(
        "", description="A user's id or email address."
    )
    outcome: Annotated[DecisionOutcome | None, BeforeValidator(normalize_outcome_filter)] = None

    @classmethod
    def parse_items(cls, items: Iterable[tuple[str, str]]) -> Self:
        """Parse a query string's pairs, in which only `project` may be repeated."""
        projects: list[str] = []
        values: dict[str, str] = {}
        for name, value in items:
            if not value.strip():
                continue
            if name == "project":
                projects.append(value)
            elif values.setdefault(name, value) != value:
                raise InvalidFieldError(name, "must be given only once")
        return cls.parse(values | {"project": projects})

    @property
    def filters(self) -> DecisionFilters:
        texts = (self.agent_id, self.system_id, self.action, self.reviewer)
        agent, system, action, reviewer = (text or None for text in texts)
        return DecisionFilters(agent, system, action, reviewer, self.outcome)

    def resolve_selection(self, tx: Transaction, user: User) -> AuditSelection:
        """A period without an end ends now. Raise NotFoundError for a project that `user` cannot read."""
        period = self.resolve_period(tx.now)
        start, end = period.start or 0, tx.now if period.end is None else period.end
        if start >= tx.now:
            raise InvalidFieldError("period" if self.period.strip() else "from", "must not start in the future")
        visible_projects = [project for project, _ in project_queries.list_visible_projects(tx, user)]
        named_projects = [_find_project(visible_projects, reference) for reference in self.project]
        projects = list({project.id: project for project in named_projects or visible_projects}.values())
        if not projects:
            raise NotFoundError("project")
        if len(projects) > MAX_PROJECTS:
            raise InvalidFieldError("project", f"is required, because an archive holds at most {MAX_PROJECTS} projects")
        return AuditSelection(projects, period._replace(end=end), start, end, self.filters, tx.now)


def _find_project(projects: list[Project], reference: str) -> Project:
    """An id takes precedence, so that a project cannot stand in for another by taking its id as a name."""
    text = reference.strip().casefold()
    matches = [project for project in projects if project.id == text] or [
        project for project in projects if project.config.name.casefold() == text
    ]
    if not matches:
        raise NotFoundError(f"project “{reference.strip()}”")
    if len(matches) > 1:
        project_ids = ", ".join(project.id for project in matches[:10])
        raise InvalidFieldError("project", f"names {len(matches)} projects, so use one of their ids: {project_ids}")
    return matches[0]
