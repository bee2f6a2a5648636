"""The result that an agent reports after it has run an approved action."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints

from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import ApiModel, CaseInsensitive, Name

MAX_SUMMARY_LENGTH = 2000
MAX_URL_LENGTH = 2000
MAX_RESULTS_PER_REQUEST = 100

ReportedStatus = Literal["succeeded", "failed"]
# "unknown": the approval was used by a client that reports results, and no result has arrived.
ExecutionStatus = Literal["succeeded", "failed", "unknown"]


def _validate_url(url: str) -> str:
    if not url:
        return url
    try:
        parts = urlsplit(url)
        is_http_url = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_http_url = False
    if not (is_http_url and url.isprintable()) or " " in url or "\\" in url:
        raise ValueError("must be an http or https URL")
    if "@" in parts.netloc:
        raise ValueError("must not contain a user name or a password")
    return url


Summary = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_SUMMARY_LENGTH)]
ResultUrl = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=MAX_URL_LENGTH), AfterValidator(_validate_url)
]


class ResultRequest(ApiModel):
    """A blank `summary` or `url` equals an absent one."""

    status: Annotated[ReportedStatus, CaseInsensitive]
    summary: Summary | None = None
    url: ResultUrl | None = None


class ResultEntry(ResultRequest):
    id: Name


class ResultsRequest(ApiModel):
    """Each entry is `{id, status, summary?, url?}`. An invalid entry does not affect the others."""

    results: Annotated[list[JsonObject], Field(max_length=MAX_RESULTS_PER_REQUEST)]
