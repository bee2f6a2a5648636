import subprocess
import sys

LAZY_MODULES = {
    "alembic",
    "cmarkgfm",
    "jsonschema_rs",
    "nh3",
    "pygments",
    "rich",
    "sqlalchemy.dialects.postgresql",
    "webauthn",
}


def test_server_does_not_import_lazy_modules():
    script = "import sys, sayso.cli, sayso.server.supervisor; print(*sys.modules); import rich"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).split()
    assert "sayso.server.app" in modules
    assert LAZY_MODULES.intersection(modules) == set()
