"""The inbox filters. They are query parameters, which every link and form action of the inbox carries."""

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, Request

from sayso.domain.listing import InboxQuery
from sayso.evidence.decision_filters import DecisionOutcome

OUTCOME_LABELS: dict[DecisionOutcome, str] = {
    "approved": "Approved, edited or not",
    "accept": "Approved as proposed",
    "edit": "Approved with edits",
    "reject": "Rejected",
    "respond": "Answered",
    "ignore": "Ignored",
    "cancel": "Cancelled by a reviewer",
    "revoked": "Revoked",
    "succeeded": "Ran successfully",
    "failed": "Ran and failed",
}
_DEFAULT_PARAMETERS = InboxQuery(scope="open").dump_by_alias()


@dataclass(frozen=True)
class _Filters:
    query: InboxQuery

    def build_query_string(self, **overrides: object) -> str:
        """Return the non-default parameters, with `overrides` applied, as "?name=value&…", or "" if there are none."""
        parameters = (self.query.dump_by_alias() | overrides).items()
        query_string = urlencode(
            {name: value for name, value in parameters if value and value != _DEFAULT_PARAMETERS.get(name)}
        )
        return f"?{query_string}" if query_string else ""

    @property
    def is_restrictive(self) -> bool:
        """Whether any filter other than the scope is set."""
        query = self.query
        return query.has_audit_filter or any(
            (query.q, query.project_id, query.status, query.risk, query.execution, query.held, query.run_id, query.mine)
        )


async def _parse_filters(request: Request) -> _Filters:
    query = InboxQuery.parse({"scope": "open"} | dict(request.query_params))
    # Widen the scope if it excludes the requested status, because the query would otherwise match nothing.
    if (
        query.status
        and query.scope != "all"
        and (query.scope == "open") != (query.status in ("pending", "failed_resume"))
    ):
        query = query.model_copy(update={"scope": "all"})
    if ((query.execution or query.reviewer or query.outcome) and query.scope == "open") or (
        query.held and query.scope == "closed"
    ):
        query = query.model_copy(update={"scope": "all"})
    return _Filters(query)


Filters = Annotated[_Filters, Depends(_parse_filters)]
