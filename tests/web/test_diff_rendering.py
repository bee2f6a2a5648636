"""Tests of the diff engine, through its HTML and its plain text."""

import random
import re
from html import unescape

import pytest

from sayso.markup.diffs import render_diff, render_edits
from sayso.protocol.diffs import diff_texts, matching, parse_patch
from sayso.protocol.diffs.model import MAX_LENGTH, MAX_LINE_COUNT
from sayso.protocol.diffs.plain_text import format_diff
from sayso.protocol.markers import format_tagged_marker

PIECES = [
    *("word", "other", " ", "  ", "\t", "\n", "\n", "\r\n", "\r", "<b>", "&amp;", "</div>", "東京", "e\u0301", "🎉"),
    *("\u202e", "\0", "⟦", "long text " * 30, "\nsame" * 9, "\n+", "\n-", "\n ", "\n\\ No newline", "\n@@", "\n-- "),
    *("\n--- a/x\n+++ b/x", "\n@@ -1,2 +1,2 @@\n", "\ndiff --git a/x b/y\n", "\n*** Add File: x\n", "\n*** End Patch"),
]
GIT_PATCH = """\
Subject: tidy up
diff --git a/old.py b/new.py
similarity index 90%
rename from old.py
rename to new.py
--- a/old.py
+++ b/new.py
@@ -7,2 +7,2 @@ def pay():
 keep
--- an SQL comment
+++ counter
diff --git a/gone.py b/gone.py
deleted file mode 100644
--- a/gone.py
+++ /dev/null
@@ -1 +0,0 @@
-bye
--- /dev/null
+++ b/fresh.py
@@ -0,0 +1 @@
+hello
\\ No newline at end of file
"""


def read_rows(html):
    """Return (kind, sign, text, ending) for each row, from the HTML alone."""
    default_ending = "\r\n" if '<p class="diff-note">Lines end in CRLF' in html else "\n"
    rows = []
    for kind, sign, content in re.findall(r'<div class="diff-(\w+)"[^>]*><b>(.?)</b><div>(.*?)</div>', html):
        label = re.search(r'<small class="diff-ending">(.*?)<', content)
        ending = {"CRLF": "\r\n", "LF": "\n", "No newline at end": ""}[label[1]] if label else default_ending
        content = re.sub(r"<(small|summary)\b.*?</\1>", "", content)
        content = re.sub(
            r'<mark class="unseen"[^>]*>U\+(\w+)(?: .(\d+))?</mark>',
            lambda match: chr(int(match[1], 16)) * int(match[2] or 1),
            content,
        )
        rows.append((kind, sign, unescape(re.sub(r"<[^>]*>", "", content)), ending))
    return rows


def join_lines(html, lines):
    return "".join(lines).removesuffix("\n" if html.startswith('<div class="diff unterminated">') else "")


def find_marks(html):
    return re.findall(r"<(ins|del)\b[^>]*>(.*?)</\1>", html)


def list_folds(html):
    return re.findall(r"<summary>(.*?)</summary>", html)


def test_both_texts_can_be_rebuilt_from_html():
    generator = random.Random(1)
    for _ in range(1000):
        pieces = generator.choices(PIECES, k=generator.randrange(30))
        original = "".join(pieces)
        for _ in range(generator.randrange(5)):
            index = generator.randint(0, len(pieces))
            pieces[index : index + generator.randrange(3)] = generator.choices(PIECES, k=generator.randrange(3))
        html = str(render_diff(diff_texts(original, "".join(pieces))))
        assert not re.search("[\u202e\0\r]", html)
        for omitted_kind, expected in (("added", original), ("removed", "".join(pieces))):
            lines = [text + ending for kind, _, text, ending in read_rows(html) if kind != omitted_kind]
            assert join_lines(html, lines) == expected


@pytest.mark.parametrize("start", ["@@ -1,9 +1,9 @@\n", "*** Begin Patch\n*** Update File: x\n"])
def test_patch_can_be_rebuilt_from_html(start):
    generator = random.Random(2)
    for _ in range(500):
        patch = start + "".join(generator.choices(PIECES, k=generator.randrange(40)))
        html = str(render_diff(parse_patch(patch)))
        assert join_lines(html, [sign + text + ending for _, sign, text, ending in read_rows(html)]) == patch


@pytest.mark.parametrize("window_length", [4, 2048])
def test_differences_transform_old_into_new(monkeypatch, window_length):
    monkeypatch.setattr(matching, "_WINDOW_LENGTH", window_length)
    generator = random.Random(3)
    for _ in range(1000):
        alphabet = range(generator.choice([2, 5, 40]))
        old, new = (generator.choices(alphabet, k=generator.randrange(40)) for _ in range(2))
        result = old.copy()
        for old_start, old_end, new_start, new_end in reversed(matching.find_differences(old, new)):
            result[old_start:old_end] = new[new_start:new_end]
        assert result == new


def test_long_repetitive_input_gets_small_diff():
    old = random.Random(4).choices("ab", k=9000)
    new = ["x", *old[:5000], *old[5003:], "y"]
    assert sum(end - start for start, end, *_ in matching.find_differences(old, new)) == 3


@pytest.mark.parametrize(
    ("original", "changed", "expected"),
    [
        ("pay 10 now", "pay 100 now", ["- pay [-10-] now", "+ pay {+100+} now"]),
        ("a()", "a()\nb()", ["  a()", "+ b()"]),
        ("a\n", "a", ["- a", "+ a ⟦No newline at end⟧"]),
        ("a\r\n", "a\n", ["- a ⟦CRLF⟧", "+ a ⟦LF⟧"]),
        ("a", "a ", ["- a", "+ a{+ +}"]),
        ("\ta", "  a", ["- [-→   -]a", "+ {+  +}a"]),
        ("one two three", "one two\nthree", ["- one two[- -]three", "+ one two", "+ three"]),
        ("東京に行く", "京都に行く", ["- [-東-]京に行く", "+ 京{+都+}に行く"]),
        ("", "\x1b[2J", ["+ ⟦U+001B⟧[2J"]),
    ],
)
def test_change_is_marked(original, changed, expected):
    assert [line[2:] for line in format_diff(diff_texts(original, changed))] == expected


def test_unchanged_lines_and_text_are_folded_with_counts():
    before, after = "line\n" * 20 + "word " * 100, "end " * 100 + "\nline" * 20
    html = render_diff(diff_texts(before + after, f"{before}not {after}"))
    assert find_marks(html) == [("ins", "not ")]
    inline_folds = ["460 unchanged characters", "360 unchanged characters"]
    assert list_folds(html) == ["17 unchanged lines", *inline_folds, *inline_folds, "17 unchanged lines"]


def test_git_patch_is_split_into_files():
    files = parse_patch(GIT_PATCH).files
    assert [(file.operation, file.path, file.new_path) for file in files[1:]] == [
        ("Moved", "old.py", "new.py"),
        ("Deleted", "gone.py", ""),
        ("Added", "fresh.py", ""),
    ]
    assert [(line.kind, line.old_number, line.new_number) for line in files[1].lines[-3:]] == [
        ("context", 7, 7),
        ("removed", 8, None),
        ("added", None, 8),
    ]
    assert not any(line.warning for file in files for line in file.lines)


def test_codex_patch_is_split_into_files():
    patch = "*** Begin Patch\n*** Add File: a\n+x\n *** Delete File: b\n*** Update File: c\n*** Move to: d\n@@\n-y\n+z"
    assert [(file.operation, file.path, file.new_path) for file in parse_patch(patch).files[1:]] == [
        ("Added", "a", ""),
        ("Deleted", "b", ""),
        ("Moved", "c", "d"),
    ]


@pytest.mark.parametrize("count", [1, 500])
def test_hunk_with_wrong_counts_is_not_folded(count):
    html = render_diff(parse_patch(f"@@ -1,{count} +1,{count} @@\n-a\n+b\n" + " same\n" * 20 + "+hidden\nrm -r /\n"))
    assert not list_folds(html)
    assert "do not match" in html
    assert read_rows(str(html))[-2:] == [("added", "+", "hidden", "\n"), ("text", "", "rm -r /", "\n")]


def test_redaction_marker_is_neither_split_nor_folded():
    lines = "same\n" * 9
    original, changed = (
        f"{format_tagged_marker(8)}\n{lines}the_key_of_the_api = {format_tagged_marker(size)}" for size in (20, 21)
    )
    html = render_diff(diff_texts(original, changed))
    assert find_marks(html)[1] == ("ins", '<mark class="redacted">redacted 21 characters</mark>')
    assert html.index("redacted 8 characters") < html.index("<details>")
    assert "Redacted values are not compared" in html
    assert "No differences outside redacted values" in render_diff(diff_texts(original, original))


def test_input_above_limit_has_no_diff():
    for text in ("a" * MAX_LENGTH, "\n" * MAX_LINE_COUNT, "a\u200b" * 100):
        assert diff_texts(text, "b\n") is None
        assert parse_patch("@@ -1 +1 @@\n" + text) is None
    assert parse_patch("--- not a patch") is None


def test_only_long_or_structured_edits_get_diff():
    args = {"amount": 1, "name": "Ada", "padded": "a", "to": ["a", "b"]}
    assert list(render_edits(args, {"amount": 2, "name": "Bob", "padded": "a ", "to": ["a"], "new": "x"})) == [
        "padded",
        "to",
    ]
