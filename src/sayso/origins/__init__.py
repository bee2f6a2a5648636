"""Origins: the systems whose runs pause for an approval. A module here or an entry point adds an origin."""

from typing import Any

from sayso.origins.base import Origin
from sayso.plugins import Registry

ORIGINS: Registry[Origin[Any, Any]] = Registry(__name__, Origin)
