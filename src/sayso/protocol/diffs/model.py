"""The structure of a diff, and the limits on its input."""

from dataclasses import dataclass, field
from typing import Literal

from sayso.protocol.invisible import replace_invisible_characters

# Each limit applies to all inputs of one diff together.
MAX_LENGTH = 1_000_000
MAX_LINE_COUNT = 20_000
# The markup for a run of invisible characters is tens of bytes long.
_BASE_INVISIBLE_RUN_COUNT = 20
_CHARACTERS_PER_INVISIBLE_RUN = 40

# "header" is patch syntax, and "text" is anything else outside a hunk.
type LineKind = Literal["context", "added", "removed", "hunk", "header", "text"]
type Span = tuple[int, int]


@dataclass(slots=True)
class Line:
    kind: LineKind
    sign: str  # In a patch, sign + text + ending is the source line.
    text: str
    ending: str  # LF, CRLF, or empty on an unterminated last line.
    old_number: int | None = None
    new_number: int | None = None
    # The changed ranges of `text`, or None if it has no counterpart. An empty range locates the other side's change.
    spans: list[Span] | None = None
    is_foldable: bool = True
    warning: str = ""


@dataclass(slots=True)
class FileDiff:
    lines: list[Line] = field(default_factory=list)
    path: str = ""  # Empty for a pair of texts, and for the text around a patch's files.
    operation: Literal["Changed", "Added", "Deleted", "Moved", "Copied"] = "Changed"
    new_path: str = ""  # Set if the file is moved or copied.

    def count_lines(self, kind: LineKind) -> int:
        return [line.kind for line in self.lines].count(kind)


@dataclass(slots=True)
class Diff:
    files: list[FileDiff]
    # False for a patch or a pair of fragments that does not end in LF. Its last line was given one for the comparison.
    is_terminated: bool = True

    @property
    def line_count(self) -> int:
        return sum(len(file.lines) for file in self.files)

    @property
    def endings(self) -> set[str]:
        return {line.ending for file in self.files for line in file.lines} - {""}


def is_within_limits(*texts: str) -> bool:
    length = sum(map(len, texts))
    if length > MAX_LENGTH or sum(text.count("\n") for text in texts) > MAX_LINE_COUNT:
        return False
    runs: list[str] = []

    def record_run(run: str) -> str:
        runs.append(run)
        return run

    for text in texts:
        replace_invisible_characters(text, record_run)
    return len(runs) <= _BASE_INVISIBLE_RUN_COUNT + length // _CHARACTERS_PER_INVISIBLE_RUN


def split_terminated_lines(text: str) -> list[tuple[str, str]]:
    """Return each line's content and ending. Only LF and CRLF end a line."""
    *lines, remainder = text.split("\n")
    pairs = [(line[:-1], "\r\n") if line.endswith("\r") else (line, "\n") for line in lines]
    return [*pairs, (remainder, "")] if remainder else pairs


def can_terminate(text: str) -> bool:
    """Whether `text` lacks a final LF, and appending one would not turn a final CR into a line ending."""
    return not text.endswith(("\n", "\r"))


def get_ending_label(line: Line, *, has_mixed_endings: bool) -> str:
    if not line.ending:
        return "No newline at end"
    if has_mixed_endings and line.ending == "\r\n":
        return "CRLF"
    return "LF" if has_mixed_endings and line.kind in ("added", "removed") else ""
