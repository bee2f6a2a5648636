"""The route class of the busiest routes."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from fastapi import Request
from starlette.types import Receive, Scope, Send

from sayso.api.query_parameters import CheckedQueryRoute


class DirectRoute(CheckedQueryRoute):
    """A route that calls its authenticator and then its endpoint, without FastAPI's dependency injection.

    Dependency injection costs CPU time on every request, and memory for as long as a long poll waits. Routing,
    middleware, exception handlers and the OpenAPI document treat this route like any other.

    The endpoint is a coroutine function that returns a `Response`. Its parameters are `request`, one caller annotated
    with a type from `sayso.api.authentication`, and the path parameters as strings, in that order.
    """

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        dependencies, parameter_names = self.dependant.dependencies, list(signature(endpoint).parameters)
        authenticate = dependencies[0].call if len(dependencies) == 1 else None
        if authenticate is None or parameter_names != ["request", dependencies[0].name, *self.param_convertors]:
            raise TypeError(f"The endpoint of {path} must take request, one caller and the path parameters, in order.")
        self._authenticate = authenticate
        self.app = self._call_endpoint

    async def _call_endpoint(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        self.check_query(request)
        response = await self.endpoint(request, await self._authenticate(request), **scope["path_params"])
        await response(scope, receive, send)
