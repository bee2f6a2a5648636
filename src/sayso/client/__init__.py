"""The Python SDK. Each framework adapter is a submodule that is imported explicitly and requires its framework."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sayso.client.clients import Approval, AsyncApproval, AsyncSayso, Sayso
    from sayso.client.errors import InvalidArguments, NotApproved, RequestRefused, Unreachable, WrongKey
    from sayso.client.outcome import Outcome
    from sayso.protocol.errors import BadSignature, SaysoError

__all__ = [
    "Approval",
    "AsyncApproval",
    "AsyncSayso",
    "BadSignature",
    "InvalidArguments",
    "NotApproved",
    "Outcome",
    "RequestRefused",
    "Sayso",
    "SaysoError",
    "Unreachable",
    "WrongKey",
]


def __getattr__(name: str) -> Any:
    """Import lazily: a hook imports this package on every tool call, and needs only the gate."""
    if name not in __all__:
        raise AttributeError(f"module 'sayso.client' has no attribute {name!r}")
    from sayso.client import clients, errors
    from sayso.protocol import errors as protocol_errors

    return next(getattr(module, name) for module in (clients, errors, protocol_errors) if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
