"""An append-only list in a temporary file, for results that grow with the input."""

import operator
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

from sayso.protocol.exact_json import dumps, loads


class SpooledList[Element]:
    def __init__(self, element_type: type[Element]) -> None:
        self._element_type = element_type
        self._file: IO[bytes] | None = None
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SpooledList):
            return NotImplemented
        return self is other or (len(self) == len(other) and all(map(operator.eq, self, other)))

    def append(self, element: Element) -> None:
        """Do not call this after iterating."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (the finalizer closes it)
            weakref.finalize(self, self._file.close)
        self._file.write(dumps(element) + b"\n")
        self._length += 1

    def __iter__(self) -> Iterator[Element]:
        if self._file:
            self._file.seek(0)
            for line in self._file:
                yield loads(line, type=self._element_type)
