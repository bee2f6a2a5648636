"""Rejects the query parameters that a GET route does not declare, since an ignored filter returns a wrong result."""

from collections.abc import Awaitable, Callable
from difflib import get_close_matches
from functools import cached_property
from typing import override

from fastapi import Request, Response
from fastapi.routing import APIRoute

from sayso.protocol.errors import InvalidFieldError

_MAX_REPORTED_NAME_LENGTH = 100


class CheckedQueryRoute(APIRoute):
    """The known parameters are those that `openapi_extra` describes."""

    @cached_property
    def _is_repeatable(self) -> dict[str, bool]:
        """By the name of each known parameter."""
        parameters = (self.openapi_extra or {}).get("parameters", [])
        return {
            parameter["name"]: parameter["schema"].get("type") == "array"
            for parameter in parameters
            if parameter["in"] == "query"
        }

    def check_query(self, request: Request) -> None:
        if request.method != "GET" or not request.scope["query_string"]:
            return
        values: dict[str, str] = {}
        for name, value in request.query_params.multi_items():
            if name not in self._is_repeatable:
                name = name[:_MAX_REPORTED_NAME_LENGTH]
                raise InvalidFieldError(name or "query", f"is not a known query parameter. {self._suggest_names(name)}")
            if values.setdefault(name, value) != value and not self._is_repeatable[name]:
                raise InvalidFieldError(name, "must be given only once")

    def _suggest_names(self, unknown_name: str) -> str:
        names = get_close_matches(unknown_name, self._is_repeatable, n=1) or self._is_repeatable
        return f"Use {', '.join(names)}" if names else "This route has none"

    @override
    def get_route_handler(self) -> Callable[[Request], Awaitable[Response]]:  # type: ignore[override]
        handle_request = super().get_route_handler()

        async def check_and_handle_request(request: Request) -> Response:
            self.check_query(request)
            return await handle_request(request)

        return check_and_handle_request
