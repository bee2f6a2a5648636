"""Does once, in the fork server, the work that each of the test suite's servers would repeat on its first requests.

Benchmarks do not load this module. A `SubprocessServer` is not affected by it.
"""

import gc
import pkgutil
from importlib import import_module

from argon2 import PasswordHasher

from sayso.services.identity import passwords
from sayso.store.engine.postgres import Postgres
from sayso.store.engine.sqlite import Sqlite
from sayso.store.engine.statement import Statement
from sayso.web.rendering import templates

_LAZY_PACKAGES = ("sayso.origins", "sayso.sinks", "sayso.channels", "sayso.services.maintenance", "sayso.verify")
_LAZY_MODULES = ("anyio._backends._asyncio", "uvicorn.protocols.http.httptools_impl", "cel_expr_python.cel", "nh3")


def _import_lazy_modules():
    for package in _LAZY_PACKAGES:
        for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    for name in _LAZY_MODULES:
        import_module(name)


def _compile_templates():
    for name in templates.list_templates():
        templates.get_template(name)


def _compile_statements():
    gc.unfreeze()  # `get_objects` omits frozen objects.
    for statement in [candidate for candidate in gc.get_objects() if type(candidate) is Statement]:
        statement._compile(Sqlite.dialect)
        statement._compile(Postgres.dialect)


gc.disable()
_import_lazy_modules()
_compile_templates()
_compile_statements()
# Argon2id at its lowest cost. A stored hash names its own parameters, so hashes of any cost still verify.
passwords._hasher = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)
gc.freeze()
gc.enable()
