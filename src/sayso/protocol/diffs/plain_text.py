"""Formats diffs as plain text, for the terminal and for mail. Every returned line is escaped."""

from collections.abc import Iterator
from itertools import islice

from sayso.protocol.diffs.folding import describe_fold, group_lines, split_segments
from sayso.protocol.diffs.model import Diff, Line, get_ending_label
from sayso.protocol.diffs.patches import parse_patch
from sayso.protocol.diffs.texts import diff_edit, diff_texts
from sayso.protocol.invisible import escape_line, format_json
from sayso.protocol.json_types import JsonObject
from sayso.protocol.markers import has_marker
from sayso.protocol.payload_shapes import Patch, Replacement, iter_shapes

_MAX_DIFF_COUNT = 200


def describe_arg_diffs(args: JsonObject, display: object, action_name: str) -> Iterator[str]:
    """Yield a heading and a diff for each replacement and patch in `args`. The caller also displays `args`."""
    shapes = (entry for entry in iter_shapes(args, display, action_name) if isinstance(entry[3], Patch | Replacement))
    for path, members, key, shape in islice(shapes, _MAX_DIFF_COUNT):
        keys = (shape.original_key, key) if isinstance(shape, Replacement) else (key,)
        label = " to ".join(format_json(".".join(map(str, (*path, name)))) for name in keys)
        texts = [members[name] for name in keys]
        if diff := diff_texts(*texts) if isinstance(shape, Replacement) else parse_patch(*texts):
            yield f"Diff of {label}:"
            yield from format_diff(diff)
    if omitted_count := sum(1 for _ in shapes):
        yield f"{omitted_count:,} more diffs are not shown."


def describe_edit_diffs(args: JsonObject, edited_args: JsonObject) -> Iterator[str]:
    """Yield a heading and a diff for each long value that a reviewer changed."""
    for key, value in edited_args.items():
        if diff := diff_edit(args.get(key), value):
            yield f"Reviewer's edit of {format_json(key)}:"
            yield from format_diff(diff)


def format_diff(diff: Diff) -> Iterator[str]:
    """Mark words as `git diff --word-diff` does. Indent every line, so that none can imitate a heading."""
    has_mixed_endings = len(diff.endings) > 1
    for file in diff.files:
        for is_folded, lines in group_lines(file.lines):
            if is_folded:
                yield f"  … {describe_fold(len(lines), 'line')}"
                continue
            for line in lines:
                yield _format_line(line, has_mixed_endings=has_mixed_endings)
                if line.warning:
                    yield f"  ! {line.warning}"
    if any(has_marker(line.text) for file in diff.files for line in file.lines):
        yield "  ! Redacted values are not compared."


def _format_line(line: Line, *, has_mixed_endings: bool) -> str:
    text, sign = line.text, "|" if line.kind in ("header", "hunk", "text") else line.sign or " "
    if line.kind in ("added", "removed"):
        templates = {"plain": "{}", "changed": "{{+{}+}}" if line.kind == "added" else "[-{}-]"}
        text = "".join(
            f"⟦{describe_fold(len(part), 'character')}⟧" if kind == "folded" else templates[kind].format(part)
            for kind, part in split_segments(line)
            if part
        )
    if label := get_ending_label(line, has_mixed_endings=has_mixed_endings):
        text += f" ⟦{label}⟧"
    return escape_line(f"  {sign} {text}".replace("\t", "→   "))
