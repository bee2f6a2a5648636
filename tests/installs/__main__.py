import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.installs import client, server
from tests.installs.environments import Sources, VirtualEnvironment

# Maps each name to a Python version and a function of (environment, sources).
CHECKS = {
    **{
        f"server-{source_type}": ("3.14", partial(server.check_install, source_type=source_type))
        for source_type in ("wheel", "sdist", "git")
    },
    "server-uv-tool": ("3.15", server.check_printed_install_command),
    **{
        f"client-{source_type}": ("3.15", partial(client.check_install, source_type=source_type))
        for source_type in ("wheel", "sdist", "git", "path")
    },
    "client-3.13": ("3.13", partial(client.check_install, source_type="wheel")),
    "client-3.14": ("3.14", partial(client.check_install, source_type="wheel")),
    "client-lowest": ("3.13", client.check_lowest_dependencies),
    "client-extras": ("3.13", client.check_lowest_extras),
    "client-with-fastapi": (
        "3.14",
        partial(client.check_existing_versions_are_kept, requirements=client.FASTAPI_AGENT_REQUIREMENTS),
    ),
    "client-with-hermes": (
        "3.13",
        partial(client.check_existing_versions_are_kept, requirements=client.HERMES_REQUIREMENTS),
    ),
}

parser = argparse.ArgumentParser(description="Install the working tree into empty environments, and test it there.")
parser.add_argument("checks", nargs="*", choices=CHECKS, help="default: all")
parser.add_argument("--pins", type=Path, help="a constraints file for the installs")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as build_directory:
    sources = Sources(Path(build_directory))
    for check_name in options.checks or CHECKS:
        python_version, run_check = CHECKS[check_name]
        started_at = time.monotonic()
        with tempfile.TemporaryDirectory() as directory:
            environment = VirtualEnvironment(Path(directory), python_version, options.pins)
            run_check(environment, sources)
            summary = f"Python {python_version}, {len(environment.get_versions())} packages"
        print(f"{check_name}: passed ({summary}, {time.monotonic() - started_at:.0f} s)", flush=True)
