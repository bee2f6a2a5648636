"""Writes a command's output file, so that its final name never holds a partial file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from sayso.protocol.errors import SetupError


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """Open `path`, or standard output if it is None. A regular file is replaced atomically and has mode 0600."""
    import tempfile

    if path is None:
        yield sys.stdout.buffer
        return
    try:
        if path.exists() and not path.is_file():  # Write to a pipe or device in place.
            with path.open("wb") as stream:
                yield stream
            return
        with tempfile.TemporaryDirectory(prefix=".sayso-", dir=path.parent) as directory:
            temporary_path = Path(directory, "export")
            temporary_path.touch(0o600)
            with temporary_path.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary_path.replace(path)
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from None
