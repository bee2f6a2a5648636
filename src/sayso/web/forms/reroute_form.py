"""Parses the form that changes an approval's reviewers."""

import re

from sayso.domain.teams import TEAM_PREFIX
from sayso.protocol.errors import InvalidFieldError
from sayso.runtime.request_body import Form
from sayso.services.approvals.rerouting import RerouteRequest


def read_reroute(form: Form) -> RerouteRequest:
    """An error names the form's control. `reason` is not used as one, to keep it apart from a decision's reason."""
    references = [reference for line in form.get("reviewers", "").splitlines() for reference in _split_line(line)]
    try:
        return RerouteRequest.parse({"reviewers": references, "reason": form.get("rerouteReason", "")})
    except InvalidFieldError as error:
        raise InvalidFieldError("rerouteReason" if error.field == "reason" else "reviewers", error.reason) from None


def _split_line(line: str) -> list[str]:
    """A team's name may contain separators, so a line that starts with a team is one reference."""
    if line.strip().lower().startswith(TEAM_PREFIX):
        return [line]
    return [part for part in re.split("[,;]", line) if part.strip()]
