import json
import re
from html import unescape

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sayso.markup import code
from sayso.markup.lexer_process import lexer_process
from sayso.markup.payloads import iter_arg_rows
from sayso.protocol.envelope import Envelope
from sayso.protocol.markers import format_tagged_marker, has_tagged_marker
from sayso.protocol.payload_shapes import LANGUAGE_ALIASES
from tests.web.site import Document

FRAGMENTS = [
    *"ab0 \t\n\"'`<>&#*|\\$(){}[]=;é\0\r\u202e\u2028\ufeff\ufdd0",
    *("\r\n", "\u0301\u0302" * 3, "<!-- c -->", "<img src=x>", "[a](http://b 't')", "&lt;", "-- ", "/*", "<<EOF\n"),
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)
PRINTABLE_TEXTS = st.lists(st.sampled_from([text for text in FRAGMENTS if text.isprintable()] + ["\n"])).map("".join)
ANY_TEXTS = TEXTS | PRINTABLE_TEXTS
SCALARS = TEXTS | st.integers() | st.booleans() | st.none()
PATCH_BODIES = st.lists(st.tuples(st.sampled_from(["+", "-", " "]), TEXTS).map("".join), max_size=12).map("\n".join)
PATCHES = PATCH_BODIES.map("--- a/x\n+++ b/x\n@@ -1,2 +1,2 @@\n{}".format) | PATCH_BODIES.map(
    "*** Begin Patch\n*** Update File: x\n@@\n{}\n*** End Patch".format
)
PAIRS = st.tuples(ANY_TEXTS, ANY_TEXTS, ANY_TEXTS).map(
    lambda texts: {"old_string": texts[0] + texts[1], "new_string": texts[0] + texts[2]}
)
TABLES = st.lists(st.fixed_dictionaries({"a": SCALARS, '"<': SCALARS}, optional={"c": SCALARS}), min_size=2, max_size=4)
RECOGNIZED_ARGS = PAIRS | st.fixed_dictionaries(
    {}, optional={"command": ANY_TEXTS, "sql": ANY_TEXTS, "patch": PATCHES, "rows": TABLES}
)
HINTS = [
    {"type": "markdown"},
    {"type": "diff", "original": "other"},
    {"type": "diff", "original": "value"},
    {"type": "hidden"},
    *({"type": "code", "language": language} for language in LANGUAGE_ALIASES),
]


def render_args(args, display=None):
    envelope = Envelope.parse({"action": {"name": "act", "args": args}, "display": display})
    return "".join(row.label + row.html for row in iter_arg_rows(args, envelope))


def extract_text(html):
    """Return the text of `html`, with each mark converted back to its invisible characters."""

    def decode_mark(match):
        return chr(int(match[1], 16)) * int(match[2] or 1)

    html = re.sub(r'<mark class="unseen"[^>]*>U\+(\w+)(?: ×(\d+))?</mark>', decode_mark, html)
    return unescape(re.sub(r"<[^>]*>", "", html))


def iter_texts(value):
    if isinstance(value, dict | list):
        for child in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from iter_texts(child)
    else:
        yield value if isinstance(value, str) else json.dumps(value)


def assert_complete(args, display=None):
    html = render_args(args, display)
    assert not {tag for tag, _ in Document(html).elements} & {"img", "script"}
    page_text = extract_text(html)
    for text in iter_texts(args):
        if "shown as JSON" in page_text and json.dumps(text)[1:-1].replace("\\u00e9", "é") in page_text:
            continue
        # A diff interleaves its two sides, and renders a line ending as the end of a row.
        remaining_characters = iter(page_text)
        assert all(character in remaining_characters for character in re.sub(r"\r?\n", "", text)), (text, html)


@pytest.mark.parametrize("hint", HINTS, ids=lambda hint: "-".join(hint.values()))
@seed(1)
@settings(max_examples=15, deadline=None, database=None)
@given(value=ANY_TEXTS | PATCHES, other=TEXTS)
def test_hinted_args_are_rendered_completely(hint, value, other):
    assert_complete({"value": value, "other": other}, {"value": hint})


@seed(1)
@settings(max_examples=120, deadline=None, database=None)
@given(RECOGNIZED_ARGS, st.lists(st.none() | TEXTS, max_size=8))
def test_recognized_args_are_rendered_completely_at_any_depth(args, path):
    for key in path:
        args = {"list": [args, 7]} if key is None else {key: args}
    assert_complete(args)


@pytest.mark.parametrize("language", sorted(LANGUAGE_ALIASES.keys() - {"diff"}))
def test_highlighting_preserves_whitespace_and_redaction_markers(language):
    source = '\n\tx = "a {}" # b  \n\n<y z={}>\n\n'
    html = code.CodeRenderer().render_code(source.format(*map(format_tagged_marker, (8, 9))), language)
    assert "not highlighted" not in html
    assert html.count('class="redacted"') == 2
    assert not has_tagged_marker(html)
    assert extract_text(html[html.index("<pre") :]) == source.format("redacted 8 characters", "redacted 9 characters")


@pytest.mark.parametrize(
    ("args", "expected_html"),
    [
        ({"command": "echo 'a'"}, "<span class=\"quoted\">'a'</span>"),
        ({"query": "-- c\nselect 1"}, '<span class="keyword">select</span>'),
        ({"query": "red shoes"}, '<span class="string">red shoes</span>'),
        ({"path": "C:\\a.b\\MAIN.PY", "content": "import os"}, '<span class="keyword">import</span>'),
        ({"edits": [{"oldText": "a 1", "newText": "a 2"}] * 2}, "<ins>2</ins>"),
        ({"input": "*** Begin Patch\n*** Add File: x\n+a\n*** End Patch"}, 'class="diff-added"'),
        ({"command": "--- a\n+++ b\n@@ -1 +1 @@\n rm -r x"}, '<pre class="source"'),
        ({"rows": [{"a": 1}, {"a": 2}]}, "<caption>2 rows</caption>"),
    ],
)
def test_shape_is_recognized_without_hint(args, expected_html):
    assert expected_html in render_args(args)


@pytest.mark.parametrize("source", ["[a](https://b.example)", "a <!-- b -->", "|a|\n|-|\n|b|c|"])
def test_markdown_source_is_expanded_if_formatting_obscures_text(source):
    html = render_args({"body": source}, {"body": {"type": "markdown"}})
    assert source in extract_text(html.partition("<details open>")[2])


def test_backtracking_lexer_is_interrupted():
    source = "a" + (" " * 900 + "\n") * 20
    html = render_args({"path": "a.c", "content": source})
    assert "not highlighted" in html
    assert source in extract_text(html)
    assert 'class="keyword"' in render_args({"sql": "select 1"})


def test_lexer_process_is_restarted_after_exit():
    args = {"sql": "select 1"}
    render_args(args)
    lexer_process._process.kill()
    lexer_process._process.wait()
    assert "select 1" in render_args(args)
    assert 'class="keyword"' in render_args(args)


def test_code_above_length_limit_is_not_highlighted():
    source = "select 1, 2, 3;\n" * (code.MAX_HIGHLIGHTED_LENGTH // 10)
    html = render_args({"sql": source})
    assert "not highlighted" in html
    assert source in extract_text(html)
