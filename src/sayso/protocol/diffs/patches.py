"""Parses unified diffs and Codex patches. Each source line becomes one Line, whatever the headers claim."""

import re
from itertools import groupby, pairwise
from operator import attrgetter

from sayso.protocol.diffs.model import (
    Diff,
    FileDiff,
    Line,
    LineKind,
    can_terminate,
    is_within_limits,
    split_terminated_lines,
)
from sayso.protocol.diffs.words import mark_words

_CODEX_START = re.compile(r"^[ \t]*\*\*\* Begin Patch[ \t\r]*$", re.MULTILINE)
_CODEX_FILE = re.compile(r"\*\*\* (Add|Delete|Update) File: (.+)")
_UNIFIED_START = re.compile(r"^(?:@@ -\d|diff --git )", re.MULTILINE)
_HUNK_HEADER = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@", re.ASCII)
_GIT_HEADER = re.compile(r"(?:index|(?:old|new|new file|deleted file) mode|(?:dis)?similarity index|rename|copy) ")
_KINDS_BY_SIGN: dict[str, LineKind] = {"+": "added", "-": "removed", " ": "context", "": "context"}
_COUNT_WARNING = "The line counts in this header do not match the lines below it."


def parse_patch(text: str) -> Diff | None:
    """Return None if `text` is neither a unified diff nor a Codex patch, or exceeds a limit."""
    is_codex = "*** Begin Patch" in text and _CODEX_START.search(text)
    if not (is_codex or _UNIFIED_START.search(text)) or not is_within_limits(text):
        return None
    lines = [Line("text", "", *pair) for pair in split_terminated_lines(text + "\n" if can_terminate(text) else text)]
    files = _parse_codex_patch(lines) if is_codex else _parse_unified_diff(lines)
    if not any(file.path or file.count_lines("hunk") for file in files):
        return None
    runs = [list(run) for _, run in groupby((line for line in lines if not _is_remark(line)), attrgetter("kind"))]
    for run, next_run in pairwise(runs):
        if run[0].kind == "removed" and next_run[0].kind == "added":
            mark_words(run, next_run)
    return Diff([file for file in files if file.lines], is_terminated=not can_terminate(text))


def _is_remark(line: Line) -> bool:
    """Whether `line` is such as "\\ No newline at end of file", which does not end a hunk."""
    return line.kind == "text" and line.text.startswith("\\")


def _classify_hunk_line(line: Line) -> None:
    if kind := _KINDS_BY_SIGN.get(line.text[:1]):
        line.kind, line.sign, line.text = kind, line.text[:1], line.text[1:]


def _parse_codex_patch(lines: list[Line]) -> list[FileDiff]:
    files = [FileDiff()]
    for line in lines:
        file, text = files[-1], line.text.strip()
        # Codex accepts an indented header, but in an updated file that is the syntax of a context line.
        is_context = bool(file.path) and file.operation in ("Changed", "Moved") and line.text.startswith(" ")
        if is_context:
            _classify_hunk_line(line)
            line.is_foldable = not text.startswith(("***", "@@"))
        elif match := _CODEX_FILE.fullmatch(text):
            line.kind = "header"
            files.append(FileDiff(path=match[2]))
            if match[1] != "Update":
                files[-1].operation = "Added" if match[1] == "Add" else "Deleted"
        elif text.startswith("*** Move to: ") and file.path and file.operation == "Changed":
            line.kind, file.operation, file.new_path = "header", "Moved", text.removeprefix("*** Move to: ")
        elif text in ("*** Begin Patch", "*** End Patch", "*** End of File"):
            line.kind = "header"
            if text == "*** End Patch":
                files.append(FileDiff())
        elif file.path and text.startswith("@@"):
            line.kind = "hunk"
        elif file.path and file.operation != "Deleted":
            _classify_hunk_line(line)
            if file.operation == "Added" and line.kind == "added":
                line.new_number = len(file.lines)
        files[-1].lines.append(line)
    return files


def _parse_unified_diff(lines: list[Line]) -> list[FileDiff]:
    files = [FileDiff()]
    index, is_in_git_header = 0, False
    while index < len(lines):
        line, end = lines[index], index + 1
        if header := _HUNK_HEADER.match(line.text):
            end, is_in_git_header = _parse_hunk(lines, index, header), False
        elif line.text.startswith("diff --git "):
            line.kind, is_in_git_header = "header", True
            files.append(FileDiff(path=line.text.removeprefix("diff --git ").rpartition(" b/")[2]))
        elif _is_file_header(lines, index):
            if not is_in_git_header:
                files.append(FileDiff())
            _apply_file_header(files[-1], line, lines[end])
            end, is_in_git_header = end + 1, False
        elif is_in_git_header and _GIT_HEADER.match(line.text):
            _apply_git_header(files[-1], line)
        files[-1].lines += lines[index:end]
        index = end
    return files


def _is_file_header(lines: list[Line], index: int) -> bool:
    return lines[index].text.startswith("--- ") and index + 1 < len(lines) and lines[index + 1].text.startswith("+++ ")


def _apply_file_header(file: FileDiff, old_line: Line, new_line: Line) -> None:
    old_line.kind = new_line.kind = "header"
    old_path, new_path = (line.text[4:].partition("\t")[0] for line in (old_line, new_line))
    if old_path.startswith(("a/", "/dev/null")) and new_path.startswith(("b/", "/dev/null")):
        old_path, new_path = old_path.removeprefix("a/"), new_path.removeprefix("b/")
    if old_path == "/dev/null":
        file.operation, file.path, file.new_path = "Added", new_path, ""
    elif new_path == "/dev/null":
        file.operation, file.path, file.new_path = "Deleted", old_path, ""
    else:
        file.path, file.new_path = old_path, "" if new_path == old_path else new_path


def _apply_git_header(file: FileDiff, line: Line) -> None:
    line.kind = "header"
    match line.text.split(" ", 2):
        case ["new", "file", _]:
            file.operation = "Added"
        case ["deleted", "file", _]:
            file.operation = "Deleted"
        case ["rename" | "copy", "from", path]:
            file.path = path
        case ["rename" | "copy" as verb, "to", path]:
            file.operation, file.new_path = "Moved" if verb == "rename" else "Copied", path


def _parse_hunk(lines: list[Line], start: int, header: re.Match[str]) -> int:
    """Classify the hunk whose header is lines[start], and return the index of the first line after it."""
    lines[start].kind = "hunk"
    old_number, old_count, new_number, new_count = map(int, header.groups("1"))
    old_end, new_end = old_number + old_count, new_number + new_count
    index = start + 1
    while index < len(lines):
        line = lines[index]
        is_complete = old_number >= old_end and new_number >= new_end
        # "-- " starts the signature of a mailed patch.
        if is_complete and (line.text in ("", "-- ") or _is_file_header(lines, index)):
            break
        _classify_hunk_line(line)
        if line.kind == "text" and not _is_remark(line):
            break
        if line.kind in ("context", "removed"):
            line.old_number, old_number = old_number, old_number + 1
        if line.kind in ("context", "added"):
            line.new_number, new_number = new_number, new_number + 1
        index += 1
    if (old_number, new_number) != (old_end, new_end):
        # Tools disagree about where such a hunk ends, so what looks like context may be something else.
        lines[start].warning = _COUNT_WARNING
        for line in lines[start:index]:
            line.is_foldable = False
    return index
