import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.client.hooks.installation_json import append_value, parse_json, remove_value, replace_value

STRINGS = st.text('a/*",:{}[]\\ é', max_size=5)
VALUES = st.recursive(
    st.none() | st.integers() | STRINGS,
    lambda children: st.lists(children, max_size=2) | st.dictionaries(STRINGS, children, max_size=2),
    max_leaves=4,
)
GAPS = ["", " ", "\n", "\r\n\t", '/* note, "} */', " // note [\n", "// note {\r\n"]


def parse_with_comments(text):
    return parse_json(text, allows_comments=True)


@given(st.dictionaries(STRINGS, VALUES, max_size=3), VALUES, st.data())
def test_edit_changes_one_member_and_keeps_comments(document, value, data):
    def draw_gap():
        return data.draw(st.sampled_from(GAPS))

    members = [f"{draw_gap()}{json.dumps(key)}: {json.dumps(member)}{draw_gap()}" for key, member in document.items()]
    text = f"{draw_gap()}{{{','.join(members)}{draw_gap()}}}{draw_gap()}"
    results = [(append_value(text, (), value, "new"), document | {"new": value})]
    for key in document:
        results.append((replace_value(text, (key,), value), document | {key: value}))
        results.append((remove_value(text, (key,)), {name: document[name] for name in document if name != key}))
    for edited_text, expected_document in results:
        assert parse_with_comments(edited_text) == expected_document
        assert edited_text.count("note") == text.count("note")


@pytest.mark.parametrize("text", ['{"a": 1, "a": 2}', '{"a": NaN}', '{"a": 1,}', '{"a'])
def test_invalid_document_is_rejected(text):
    with pytest.raises(ValueError, match=r"line 1|twice|NaN|Unterminated"):
        parse_with_comments(text)
