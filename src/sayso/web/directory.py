"""The query string of the pages that list users or teams."""

from fastapi import Request, Response

from sayso.domain.directory import DirectoryQuery
from sayso.web.rendering import build_redirect


def read_directory_query(request: Request) -> DirectoryQuery:
    return DirectoryQuery.parse(dict(request.query_params))


def redirect_to_listing(request: Request, path: str, **parameters: str) -> Response:
    """Redirect after a change, to the same search and page."""
    query_string = read_directory_query(request).encode(**parameters)
    return build_redirect(request, f"{path}?{query_string}&saved" if query_string else f"{path}?saved")
