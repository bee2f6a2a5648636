"""Validates the reviewers that an admin names, and converts emails to user ids."""

from collections.abc import Iterable

from sayso.domain.teams import is_team_reference
from sayso.protocol.errors import InvalidFieldError
from sayso.store.engine.database import Transaction
from sayso.store.queries import suspensions, teams, users


class ReviewerResolver:
    """`lock` blocks the deletion of each resolved team until the transaction ends."""

    def __init__(self, tx: Transaction, project_id: str, *, lock: bool = False) -> None:
        self._tx, self._project_id, self._should_lock = tx, project_id, lock
        self._resolved_references: dict[str, str] = {}

    def resolve_references(self, field: str, references: Iterable[str]) -> list[str]:
        """Return distinct user ids and team references. `references` are results of `parse_reviewer_reference`.

        Raise InvalidFieldError for `field` if a team does not exist or a user cannot decide in the project.
        """
        return list(dict.fromkeys(self._resolve_cached(field, reference) for reference in references))

    def _resolve_cached(self, field: str, reference: str) -> str:
        if reference not in self._resolved_references:
            self._resolved_references[reference] = self._resolve_reference(field, reference)
        return self._resolved_references[reference]

    def _resolve_reference(self, field: str, reference: str) -> str:
        tx, is_email = self._tx, "@" in reference
        if is_team_reference(reference):
            if teams.get_team(tx, reference, lock=self._should_lock) is None:
                raise InvalidFieldError(field, f"{reference} does not exist; an admin of the workspace can create it")
            return reference
        user = (suspensions.get_account_by_email if is_email else suspensions.get_account)(tx, reference)
        if user is None and is_email:
            raise InvalidFieldError(field, f"{reference} belongs to no user")
        if user and user.is_suspended:
            raise InvalidFieldError(field, f"{user.decider.display} is suspended")
        if user is None or not users.can_user_decide(tx, user.id, self._project_id):
            user_name = user.decider.display if user else "a removed or unknown user"
            raise InvalidFieldError(field, f"{user_name} cannot decide in this project")
        return user.id
