"""Locates external programs. A missing program skips the test, except in CI, where it fails the test."""

import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
TOOLS = CHECKOUT / ".tools"


def skip_missing_program(name, install_command):
    message = f"{name} is not installed. To install it: {install_command}"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def get_tool_directory(name):
    """Return the directory in which `make tools` installed the tool `name`."""
    return TOOLS / name if (TOOLS / name / "installed").exists() else skip_missing_program(name, "make tools")


def find_program(name, install_command, *directories):
    """Return the path of the program `name`, searching `directories` and then PATH."""
    path = os.pathsep.join([*map(str, directories), os.environ["PATH"]])
    return shutil.which(name, path=path) or skip_missing_program(name, install_command)
