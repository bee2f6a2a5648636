"""Locates, reads and writes the agents' settings files."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sayso.client.hooks.installation_json import parse_json
from sayso.protocol.errors import SetupError
from sayso.protocol.exact_json import JsonObject

MAX_SETTINGS_BYTES = 1_000_000
BYTE_ORDER_MARK = "\ufeff"


class SettingsFormat(NamedTuple):
    directory_name: str
    file_name: str
    allows_comments: bool = False
    allows_byte_order_mark: bool = False
    allowed_keys: frozenset[str] | None = None  # The agent skips a file with any other top-level key.


SETTINGS_FORMATS = {
    "claude-code": SettingsFormat(".claude", "settings.json", allows_byte_order_mark=True),
    "codex": SettingsFormat(".codex", "hooks.json", allowed_keys=frozenset({"hooks", "description"})),
    "gemini": SettingsFormat(".gemini", "settings.json", allows_comments=True),
}


def get_user_directory(agent_name: str) -> Path:
    default_directory = Path.home() / SETTINGS_FORMATS[agent_name].directory_name
    if agent_name == "gemini":  # Its variable replaces the home directory.
        return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), default_directory.name).absolute()
    if agent_name == "codex":  # Codex resolves links in the variable, and its trust records hold the resulting path.
        return Path(directory).resolve() if (directory := os.environ.get("CODEX_HOME")) else default_directory
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or default_directory).absolute()


def get_settings_path(agent_name: str, project_directory: Path | None = None) -> Path:
    """Return the path of the project's settings or, without `project_directory`, of the user's."""
    settings_format = SETTINGS_FORMATS[agent_name]
    if project_directory is None:
        return get_user_directory(agent_name) / settings_format.file_name
    return project_directory / settings_format.directory_name / settings_format.file_name


def list_project_directories(agent_name: str, working_directory: Path) -> list[Path]:
    """Return the directories whose settings the agent loads in `working_directory`, outermost first."""
    directories = [working_directory, *(working_directory.parents if agent_name == "codex" else ())]
    root_index = next((index for index, directory in enumerate(directories) if (directory / ".git").exists()), 0)
    return directories[root_index::-1]


def list_settings_paths(agent_name: str, working_directory: Path) -> list[Path]:
    """Return the user's settings file, and then the project's."""
    user_path = get_settings_path(agent_name)
    directories = list_project_directories(agent_name, working_directory)
    project_paths = (get_settings_path(agent_name, directory) for directory in directories)
    return [user_path, *(path for path in project_paths if path.parent.resolve() != user_path.parent.resolve())]


def read_text(path: Path) -> str:
    """Return "" if `path` does not exist. Line endings are not translated."""
    try:
        file_status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    if not stat.S_ISREG(file_status.st_mode) or file_status.st_size > MAX_SETTINGS_BYTES:
        raise ValueError(f"It must be a regular file of at most {MAX_SETTINGS_BYTES} bytes")
    return path.read_bytes().decode()


@dataclass
class SettingsFile:
    path: Path
    settings_format: SettingsFormat
    text: str
    has_byte_order_mark: bool

    @classmethod
    def read(cls, agent_name: str, path: Path) -> "SettingsFile":
        """Raise SetupError, which names the file, unless it is missing, empty or valid for the agent."""
        try:
            content = read_text(path)
            text = content.removeprefix(BYTE_ORDER_MARK)
            settings = cls(path, SETTINGS_FORMATS[agent_name], text if text.strip() else "{}\n", text != content)
            settings._validate()
        except (OSError, ValueError, RecursionError) as error:
            raise SetupError(f"Cannot parse {path}: {error}. The file was not changed.") from None
        return settings

    def parse(self) -> JsonObject:
        document: JsonObject = parse_json(self.text, allows_comments=self.settings_format.allows_comments)
        return document

    def _validate(self) -> None:
        document = self.parse()
        if not isinstance(document, dict) or not isinstance(hooks := document.get("hooks", {}), dict):
            raise ValueError("The document and its member 'hooks' must be objects")
        if (allowed_keys := self.settings_format.allowed_keys) and (unknown_keys := document.keys() - allowed_keys):
            raise ValueError(f"The agent skips this file because of the key {min(unknown_keys)!r}")
        for event, groups in hooks.items():
            # Event names are capitalized. Gemini CLI also accepts options in this object.
            if event[:1].isupper() and not (isinstance(groups, list) and all(map(_is_matcher_group, groups))):
                raise ValueError(f"hooks.{event} must be an array of objects that each have an array 'hooks'")

    def iter_groups(self) -> Iterator[tuple[str, int, JsonObject]]:
        """Yield the event, the index and the content of each matcher group."""
        for event, groups in self.parse().get("hooks", {}).items():
            if event[:1].isupper():
                yield from ((event, index, group) for index, group in enumerate(groups))

    def write(self) -> None:
        keeps_mark = self.has_byte_order_mark and self.settings_format.allows_byte_order_mark
        replace_file(self.path, ((BYTE_ORDER_MARK if keeps_mark else "") + self.text).encode())


def replace_file(path: Path, content: bytes) -> None:
    """Replace `path` atomically, keeping its mode, its owner and any symbolic link. A new file has the mode 0600."""
    target = path.resolve()
    if target.exists() and target.read_bytes() == content:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=target.parent, prefix=".sayso-", delete_on_close=False) as new_file:
        new_file.write(content)
        new_file.flush()
        if target.exists():
            target_status = target.stat()
            with suppress(PermissionError):
                os.fchown(new_file.fileno(), target_status.st_uid, target_status.st_gid)
            os.fchmod(new_file.fileno(), stat.S_IMODE(target_status.st_mode))
        os.fsync(new_file.fileno())
        Path(new_file.name).replace(target)


def _is_matcher_group(group: Any) -> bool:
    hooks = group.get("hooks", []) if isinstance(group, dict) else None
    return isinstance(hooks, list) and all(isinstance(hook, dict) for hook in hooks)
