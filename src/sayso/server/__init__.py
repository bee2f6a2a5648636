"""Assembles and runs the server."""

import sys
from importlib import import_module


def _import_structlog_without_extras() -> None:
    """structlog imports these if they are installed, which takes 4 MB for features that the server does not use."""
    hidden_names = {"rich", "greenlet"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden_names))  # type: ignore[arg-type]  # None makes an import fail.
    try:
        import_module("structlog")
    finally:
        for name in hidden_names:
            del sys.modules[name]


_import_structlog_without_extras()
