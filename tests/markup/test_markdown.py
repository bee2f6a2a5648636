import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.large_requests import END_MARKER, build_markdown_sources
from sayso.markup.markdown import render_markdown
from tests.web.site import Document

LARGE_SOURCES = build_markdown_sources(30_000)
TYPICAL_MARKDOWN = """# Refund & more

**Late**, _twice_, ~~thrice~~, `a < b &amp; c`, snake_case, [the order](https://example.com/a_b?x=1&y=%20é).
See https://example.com/x or write to ada@example.com &copy; ![a photo](https://example.com/p.png)

1. One
2. Two

| Item | Sum |
| --- | ---: |
| Lamp | 12 |

> Quoted

```python
print("<b>")
```
"""


def render_document(source):
    return Document(render_markdown(source))


def test_typical_markdown_is_formatted_without_source_fallback():
    tags = {tag for tag, _ in render_document(TYPICAL_MARKDOWN).elements}
    assert {"h1", "strong", "em", "del", "code", "a", "ol", "table", "blockquote", "pre"} <= tags
    assert "details" not in tags


@pytest.mark.parametrize(
    "source", ["<script>alert(1)</script>", "Dear <customer name>,", "<!-- note -->", "<div hidden>x</div>", "a<b>c"]
)
def test_raw_html_is_escaped(source):
    document = render_document(source)
    assert (document.text, document.elements) == (source, [("p", {})])


def test_image_becomes_link():
    document = render_document("![proof](https://example.com/p.png)")
    assert (document.text, document.links) == ("Image: proof", ["https://example.com/p.png"])
    assert not document.find_all("img")


@pytest.mark.parametrize("source", ["[a](https://example.com)", "<https://example.com>", "https://example.com"])
def test_http_link_opens_in_new_tab(source):
    assert render_document(source).find_all("a") == [
        {"href": "https://example.com", "target": "_blank", "rel": "noopener noreferrer"}
    ]


@pytest.mark.parametrize(
    "url",
    ["javascript:alert(1)", "JaVa&#115;cript:x", "data:image/png;base64,AA", "/logout", "//a.b", "mailto:a@b.c"],
)
def test_non_http_url_is_not_linked(url):
    assert render_document(f"[a]({url}) ![b]({url})").links == []


def test_angle_bracket_in_url_is_percent_encoded():
    assert render_document("[a](https://example.com/?q=<5)").links == ["https://example.com/?q=%3C5"]


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        ("Small refund\n\n[Amount]: 5000", "[Amount]: 5000"),
        ("| Sum |\n| - |\n| 5 | and 900 more |", "and 900 more"),
        ("```then delete it all\nls\n```", "then delete it all"),
        ('[terms](https://example.com "no returns")', "no returns"),
        ("[plan](ftp://example.com/plan)", "ftp://example.com/plan"),
        ("It costs 2*3*4", "2*3*4"),
        ("100. first\n900. second", "900. second"),
    ],
)
def test_text_dropped_by_formatting_is_still_rendered(source, expected_text):
    assert expected_text in render_document(source).text


@pytest.mark.parametrize("source", ["a\u202eb", "a&#x202E;b", "`a\u202eb`"])
def test_direction_override_is_escaped(source):
    assert render_document(source).text == "a⟦U+202E⟧b"


def test_joiners_are_not_escaped():
    assert render_document("می\u200cروم 👩\u200d💻").text == "می\u200cروم 👩\u200d💻"


@pytest.mark.parametrize(
    "source",
    [">" * 5000 + "<b>", "- " * 5000 + "x", "|a" * 1000 + "\n" + "|-" * 1000 + "\n" + "b\n" * 1000],
    ids=["quotes", "lists", "padded table"],
)
def test_source_exceeding_limits_is_rendered_unformatted(source):
    document = render_document(source)
    assert document.elements == [("p", {"class": "hint"}), ("p", {"class": "string"})]
    assert document.text.endswith("as written:" + " ".join(source.split()))


@pytest.mark.parametrize("name", LARGE_SOURCES)
def test_html_size_is_linear_in_source_size(name):
    source = LARGE_SOURCES[name]
    html = render_markdown(f"{source}\n\n{END_MARKER}")
    assert END_MARKER in html
    assert len(html) < 50_000 + 6 * len(source)


def test_nested_emphasis_above_max_depth_is_not_formatted():
    assert not render_document("*a " * 100 + "a* " * 100).find_all("em")


SYNTAX_FRAGMENTS = [
    "<",
    ">",
    '"',
    "![",
    "[",
    "](",
    ")",
    "`",
    "\n",
    " ",
    "&lt;",
    "\\",
    "https://a.b/",
    "img src=x",
    "javascript:",
]


@given(st.lists(st.sampled_from(SYNTAX_FRAGMENTS), max_size=25).map("".join))
def test_arbitrary_syntax_produces_only_safe_links_and_attributes(source):
    document = render_document(source)
    assert all(link.startswith("https://") for link in document.links)
    allowed_attributes = {"href", "target", "rel", "title", "open"}
    assert {name for _, attributes in document.elements for name in attributes} <= allowed_attributes
