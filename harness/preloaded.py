"""Imports the modules that the fork server preloads, so that every forked process shares them."""

import gc
from importlib import import_module

gc.disable()
for name in (
    "sayso.cli",
    "sayso.server.supervisor",
    "sayso.store.engine.postgres",
    "sayso.client.clients",
    "alembic.command",
):
    import_module(name)
gc.freeze()
gc.enable()
