"""Sayso: a self-hosted approval inbox for AI agents and workflows. This module is its Python SDK."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sayso.client import (
        Approval,
        AsyncApproval,
        AsyncSayso,
        BadSignature,
        InvalidArguments,
        NotApproved,
        Outcome,
        RequestRefused,
        Sayso,
        SaysoError,
        Unreachable,
        WrongKey,
    )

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
    """Import the SDK lazily: the server and the CLI also import this package, and should not pay for loading it."""
    if name not in __all__:
        raise AttributeError(f"module 'sayso' has no attribute {name!r}")
    return getattr(import_module("sayso.client"), name)
