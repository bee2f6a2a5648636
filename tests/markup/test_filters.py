import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup

from sayso.markup.filters import (
    is_web_url,
    render_json_key,
    render_json_text,
    render_plain_text,
    render_scalar,
    render_text,
    render_timestamp,
)
from sayso.markup.json_tree import render_json_value
from sayso.protocol.markers import format_tagged_marker
from tests.web.site import Document


def get_visible_text(html):
    return Document(html).text


@pytest.mark.parametrize("render", [render_text, render_json_key, render_json_value, render_json_text])
@pytest.mark.parametrize("string_type", [str, Markup])
def test_html_is_escaped(render, string_type):
    document = Document(render(string_type("<img src=x>&amp;")))
    assert "<img src=x>&amp;" in document.text
    assert not document.find_all("img")


@pytest.mark.parametrize("code_point", [0, 0x0D, 0x1B, 0xA0, 0xAD, 0x200B, 0x202E, 0x2066, 0x3164, 0xFEFF, 0xE0041])
def test_invisible_character_is_replaced_by_code_point(code_point):
    assert get_visible_text(render_text(f"a{chr(code_point)}b")) == f"aU+{code_point:04X}b"
    assert render_plain_text(f"a{chr(code_point)}b") == f"a⟦U+{code_point:04X}⟧b"


@pytest.mark.parametrize(
    "text", ["Zürich 東京 שלום", "a\r\nb\tc", "Vie\u0323\u0302t", "བསྒྲུབས་", "ที่นี่", "→→→→→→ 🎉🎉🎉🎉🎉"]
)
def test_visible_text_in_any_script_is_unchanged(text):
    assert render_text(text) == render_plain_text(text) == text


def test_excess_combining_marks_are_escaped():
    assert render_plain_text("a" + "\u0301" * 6) == "a" + "\u0301" * 4 + "⟦U+0301 \N{MULTIPLICATION SIGN}2⟧"
    assert render_text("a" + "\u0e49" * 50).count("\u0e49") == 4


@pytest.mark.parametrize(
    ("first_value", "second_value"),
    [("100", 100), ("true", True), ("null", None), ("[]", []), ("{}", {}), ("1e+21", 1e21), ("a ", "a"), ('""', "")],
)
def test_different_values_render_differently(first_value, second_value):
    assert get_visible_text(render_json_value(first_value)) != get_visible_text(render_json_value(second_value))


@pytest.mark.parametrize(("key", "expected_text"), [("to", "to"), ("to ", '"to "'), ("", '""')])
def test_ambiguous_key_is_quoted(key, expected_text):
    assert get_visible_text(render_json_key(key)) == expected_text
    assert get_visible_text(render_json_value({key: 1})) == f"{expected_text}1"


def test_nested_values_are_rendered_with_full_precision():
    assert (
        get_visible_text(render_json_value([{"sku": "A", "parts": [2**64 + 1, {"ok": False}]}]))
        == "skuAparts18446744073709551617okfalse"
    )


@given(
    st.recursive(
        st.text("<>&\"'/ab\0"), lambda inner: st.lists(inner) | st.dictionaries(st.text('<>"b'), inner), max_leaves=5
    )
)
def test_json_value_cannot_inject_elements(value):
    assert {tag for tag, _ in Document(render_json_value(value)).elements} <= {
        "span",
        "mark",
        "dl",
        "dt",
        "dd",
        "ol",
        "li",
        *("i", "div", "table", "caption", "thead", "tbody", "tr", "th", "td"),
    }


def test_timestamp_is_rendered_as_utc_text():
    document = Document(render_timestamp(86_400_000 + 60_000))
    assert document.text == "1970-01-02 00:01 UTC"
    assert document.find_all("time")[0]["datetime"] == "1970-01-02T00:01:00.000Z"


@pytest.mark.parametrize(
    "url", [None, "", "https://", "https:///x", "https:x", " https://a.b", "s3://a", "javascript:https://a"]
)
def test_is_web_url_requires_http_scheme_and_host(url):
    assert not is_web_url(url)
    assert is_web_url("HTTP://a.b") and is_web_url("https://a.b/c")


@pytest.mark.parametrize(
    "text",
    [
        *map(chr, [0, 0x08, 0x0C, 0x0D, 0x7F, 0x85, 0x202E, 0xE0041]),
        "e" + "\u0301" * 5,
        pytest.param(format_tagged_marker(8), id="marker"),  # Its tag differs in each process.
        *"<>&",
        "返金 ",
        "1.0",
    ],
)
def test_nested_string_is_rendered_like_top_level_string(text):
    for value in ([text], {"a": {"b": text}}, [{"a": text}, {"a": "b"}]):
        assert render_scalar(text) in render_json_value(value)


@pytest.mark.parametrize(("element_count", "is_json"), [(199, False), (300, False), (2000, True)])
def test_long_list_is_complete_whether_or_not_its_tree_fits(element_count, is_json):
    html = render_json_value([{"row": {"id": f"id-{index}."}} for index in range(element_count)])
    assert ("<pre>" in html) == is_json
    assert all(f"id-{index}." in html for index in range(element_count))
