"""Atomic and durable file operations."""

import os
import tempfile
from pathlib import Path


def create_file_atomically(path: Path, content: bytes) -> bool:
    """Create `path` atomically, readable only by its owner. Return False if it already exists."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as temporary_file:
        temporary_file.write(content)
        temporary_file.flush()
        _copy_directory_owner(Path(temporary_file.name))
        os.fsync(temporary_file.fileno())
        try:
            os.link(temporary_file.name, path)
            created = True
        except FileExistsError:
            created = False
    _sync_directory(path.parent)  # Persist the directory entry, even if a concurrent writer created it.
    return created


def create_private_file(path: Path) -> None:
    if not path.exists():
        path.touch(mode=0o600)
        _copy_directory_owner(path)


def _copy_directory_owner(path: Path) -> None:
    """When run as root, give `path` its directory's owner, so that the service can read what `sudo sayso` creates."""
    if os.geteuid() == 0 and (directory := path.parent.stat()).st_uid != 0:
        os.chown(path, directory.st_uid, directory.st_gid, follow_symlinks=False)


def rename_durably(path: Path, target: Path) -> None:
    path.replace(target)
    _sync_directory(target.parent)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
