"""Builds the distributions, and runs commands in temporary virtual environments."""

import json
import subprocess
import tarfile
from functools import cached_property

from harness.instance import build_environment
from harness.programs import CHECKOUT, TOOLS

UV = TOOLS / "uv/bin/uv"
CLIENT_PROJECT = CHECKOUT / "clients/python"
COMMAND_TIMEOUT_SECONDS = 600
# An inherited PYTHONPATH could hide files that a distribution lacks. Repeated commands should reuse bytecode.
PYTHON_VARIABLES = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}


def run_command(*command, cwd=None, stdin="", exit_code=0, **variables):
    """Run `command`, assert that it exits with `exit_code`, and return the completed process."""
    completed = subprocess.run(
        command,
        cwd=cwd,
        env=build_environment(**PYTHON_VARIABLES, **variables),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    assert completed.returncode == exit_code, f"{command}: {completed.returncode}\n{completed.stdout}{completed.stderr}"
    return completed


class Sources:
    """The working tree as wheels, sdists and a git repository. Each is built once, in `directory`."""

    def __init__(self, directory):
        self._directory = directory

    def get_requirement(self, distribution, source_type):
        """Return the argument for `pip install`. `source_type` is wheel, sdist, git or path."""
        project = CHECKOUT if distribution == "sayso" else CLIENT_PROJECT
        if source_type == "path":
            return project
        if source_type == "git":
            fragment = "" if distribution == "sayso" else "#subdirectory=clients/python"
            return f"{distribution} @ git+{self._repository.as_uri()}{fragment}"
        output_directory = self._directory / f"{distribution}-{source_type}"
        if not output_directory.exists():
            run_command(UV, "build", f"--{source_type}", "--out-dir", output_directory, project)
        return next(output_directory.glob("sayso*"))

    @cached_property
    def _repository(self):
        """A new repository, so that a git URL also installs uncommitted changes."""
        with tarfile.open(self.get_requirement("sayso", "sdist")) as sdist:
            sdist.extractall(self._directory / "git", filter="data")
        [repository] = (self._directory / "git").iterdir()
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        for arguments in (["init"], ["add", "."], [*identity, "commit", "--message", "Working tree"]):
            run_command("git", *arguments, cwd=repository, GIT_CONFIG_GLOBAL="/dev/null")
        return repository


class VirtualEnvironment:
    def __init__(self, directory, python_version, constraints_file=None):
        self.directory = directory
        self.sayso, self.python = directory / "env/bin/sayso", directory / "env/bin/python"
        self._constraint_options = ["--constraint", constraints_file] if constraints_file else []
        # `make tools` installs a Python 3.13. uv finds or downloads any other version.
        tools_python = TOOLS / f"servers/bin/python{python_version}"
        run_command(
            UV, "venv", "--python", tools_python if tools_python.exists() else python_version, directory / "env"
        )

    def install(self, *arguments):
        run_command(UV, "pip", "install", "--python", self.python, *self._constraint_options, *arguments)

    def get_versions(self):
        """Map the name of each installed package to its version."""
        packages = json.loads(run_command(UV, "pip", "list", "--python", self.python, "--format=json").stdout)
        return {package["name"]: package["version"] for package in packages}

    def run_sayso(self, *arguments, **options):
        return run_command(self.sayso, *arguments, cwd=self.directory, **options)

    def run_python(self, program, **options):
        return run_command(self.python, "-c", program, cwd=self.directory, **options)
