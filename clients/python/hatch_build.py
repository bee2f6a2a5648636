"""Hatch build hook that adds the client's part of `src/sayso` to the `sayso-client` wheel and sdist.

Symbolic links are no alternative: Hatch visits each directory once, so the root wheel would lose the linked packages.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Relative to src/sayso. `cli/*.py` leaves out the server's commands, which are in `cli/server/`.
CLIENT_FILE_PATTERNS = (
    "__init__.py",
    "__main__.py",
    "cli/*.py",
    "client/**/*.py",
    "distribution.py",
    "protocol/**/*.py",
    "py.typed",
    "testing.py",
)


class ClientBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        project_directory = Path(self.root)
        # An sdist contains its own copy of the sources.
        is_sdist = (project_directory / "PKG-INFO").exists()
        if version == "editable" and not is_sdist:
            return  # `dev-mode-dirs` puts the checkout's sources on sys.path, and a copy would shadow them.
        source_directory = (project_directory if is_sdist else project_directory.parents[1]) / "src/sayso"
        target_directory = Path("src/sayso" if self.target_name == "sdist" else "sayso")
        for pattern in CLIENT_FILE_PATTERNS:
            if not (paths := sorted(source_directory.glob(pattern))):
                raise FileNotFoundError(
                    f"No file in {source_directory} matches {pattern}. "
                    "Build sayso-client from a complete checkout of Sayso, or from its sdist."
                )
            for path in paths:
                build_data["force_include"][str(path)] = str(target_directory / path.relative_to(source_directory))
