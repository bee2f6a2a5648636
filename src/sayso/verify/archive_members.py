"""List the members of an audit archive: a ZIP file, or the directory that it was unzipped into."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from sayso.evidence.audit_manifest import MANIFEST_NAME
from sayso.verify.zip_reader import MAX_MEMBER_COUNT, ArchiveError, list_zip_members, open_zip_member

# Files that macOS and Windows add when a user opens a directory or zips it again.
_METADATA_NAME_PATTERN = re.compile(r"(.*/)?(\._[^/]*|\.DS_Store|Thumbs\.db|desktop\.ini)", re.DOTALL)
_UNSAFE_NAME_PATTERN = re.compile(r"(^|/)\.{0,2}(/|\Z)|[\x00-\x1f\\]|^[A-Za-z]:")


class Member(NamedTuple):
    size: int
    open: Callable[[], IO[bytes]]


class ArchiveMembers(NamedTuple):
    by_name: dict[str, Member]  # Names are relative to the manifest's directory, and never used as paths.
    metadata_file_count: int


@contextmanager
def open_members(path: Path) -> Iterator[ArchiveMembers]:
    """Raise ArchiveError or OSError if `path` cannot be read as an archive."""
    if path.is_dir():
        yield _select_members(_list_directory(path))
    else:
        with path.open("rb") as file:
            yield _select_members(_list_zip_file(file))


def _list_zip_file(file: IO[bytes]) -> dict[str, Member]:
    members: dict[str, Member] = {}
    for member in list_zip_members(file):
        name = member.info.filename
        if _UNSAFE_NAME_PATTERN.search(name.removesuffix("/")):
            raise ArchiveError(f"has a member {name[:200]!r} whose name is not a plain relative path")
        if name in members:
            raise ArchiveError(f"has two members named {name[:200]!r}")
        open_member = partial(open_zip_member, file, member)
        if not member.info.is_dir():
            members[name] = Member(member.info.file_size, open_member)
        elif open_member().read(1):
            raise ArchiveError(f"has a directory entry {name[:200]!r} that contains data")
    return members


def _list_directory(directory: Path) -> dict[str, Member]:
    def raise_error(error: OSError) -> None:
        raise error

    # `Path.walk` lists a link to a directory among the files, and does not follow it.
    paths = (parent / name for parent, _, names in directory.walk(on_error=raise_error) for name in names)
    members = {}
    for path in islice(paths, MAX_MEMBER_COUNT + 1):
        name = os.fsencode(path.relative_to(directory).as_posix()).decode(errors="replace")
        if not path.is_file():
            raise ArchiveError(f"contains {name!r}, which is not a regular file")
        members[name] = Member(path.stat().st_size, partial(_open_file, path))
    if len(members) > MAX_MEMBER_COUNT:
        raise ArchiveError(f"contains more than {MAX_MEMBER_COUNT:,} files. Unzip the archive into an empty directory")
    return members


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _select_members(members: dict[str, Member]) -> ArchiveMembers:
    """Drop metadata files, and the top-level directory that is added when an unzipped archive is zipped again."""
    names = [name for name in members if not _METADATA_NAME_PATTERN.fullmatch(name)]
    prefix = f"{names[0].partition('/')[0]}/" if names else ""
    if not all(name.startswith(prefix) for name in names):
        prefix = ""
    if prefix + MANIFEST_NAME not in names:
        raise ArchiveError(
            f"has no {MANIFEST_NAME}: it is incomplete, or is not an audit archive. "
            "To verify other evidence in a ZIP file, unzip it and pass the directory"
        )
    return ArchiveMembers({name.removeprefix(prefix): members[name] for name in names}, len(members) - len(names))
