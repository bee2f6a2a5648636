"""Request helpers that the API and the pages share: the server's context, the session and the peer address."""

from starlette.requests import HTTPConnection

from sayso.services.core.context import Context


def get_context(request: HTTPConnection) -> Context:
    context: Context = request.scope["app"].state["context"]
    return context
