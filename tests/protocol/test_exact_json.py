import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import dumps, parse_object

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10)


def get_parse_error(raw):
    with pytest.raises(InvalidFieldError) as exc_info:
        parse_object(raw)
    return exc_info.value


def build_nested_body(depth):
    return b'{"deep":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


@given(st.dictionaries(st.text(), VALUES, max_size=5))
@example({"z": 2**64 + 1, "10": -(10**400), "9": "\0", "a": 50.0, "": -0.0})
def test_round_trip_preserves_values_types_and_key_order(value):
    assert repr(json.loads(dumps(parse_object(json.dumps(value).encode())))) == repr(value)


def test_byte_order_mark_is_skipped():
    assert parse_object(b'\xef\xbb\xbf{"a":1}') == {"a": 1}


@pytest.mark.parametrize(
    ("raw", "field", "reason"),
    [
        (b"", "body", "empty"),
        (b'{"a":', "body", "not valid JSON"),
        (b'{"a":1} x', "body", "not valid JSON"),
        (b"[]", "body", "JSON object"),
        (b"null", "body", "JSON object"),
        (b'{"a":"\xff"}', "body", "UTF-8"),
        (b'{"a":{"b":NaN}}', "a.b", "finite"),
        (b'{"a":[1,-Infinity]}', "a.1", "finite"),
        (b'{"a":1e999}', "a", "finite"),
        (b'{"a":[1.000000000000000001]}', "a.0", "send it as text"),
        (b'{"a":9007199254740993.0}', "a", "send it as text"),
        (b'{"a":-9.007199254740993e15}', "a", "send it as text"),
        (b'{"a":12345678901234567e0}', "a", "send it as text"),
        (b'{"a":1e-999}', "a", "send it as text"),
        (rb'{"a":"x\ud800"}', "a", "surrogate"),
        (rb'{"a":{"\udc00":1}}', "a.?", "surrogate"),
        pytest.param(b'{"a":{"b":' + b"9" * 5000 + b"}}", "a.b", "digits", id="5000-digit integer"),
    ],
)
def test_parse_error_names_field_and_reason(raw, field, reason):
    error = get_parse_error(raw)
    assert (error.field, error.code) == (field, "invalid_json")
    assert reason in error.reason


def test_nesting_limit_is_64_levels():
    assert "deep" in parse_object(build_nested_body(64))
    assert (get_parse_error(build_nested_body(65)).field, get_parse_error(build_nested_body(65)).code) == (
        "deep",
        "limit_exceeded",
    )


def test_stack_overflowing_nesting_is_rejected():
    assert get_parse_error(build_nested_body(200_000)).code == "limit_exceeded"


def test_sibling_brackets_do_not_count_as_nesting():
    wide = {"rows": [[{}]] * 100, "text": "[" * 100}
    assert parse_object(json.dumps(wide).encode()) == wide


def test_error_message_truncates_long_key():
    key = b"k" * 100_000
    assert len(str(get_parse_error(b'{"' + key + b'":NaN}'))) < 1000
    assert len(str(get_parse_error(build_nested_body(65).replace(b"deep", key)))) < 1000


@pytest.mark.parametrize("text", ["333333333.33333329", "0.10000000000000000555", "1.50000000000000000000", "-0.0E5"])
def test_alternative_float_notation_is_accepted(text):
    assert parse_object(f'{{"a":{text}}}'.encode()) == {"a": float(text)}


@pytest.mark.parametrize("value", ["0", "[ ]", "{}", r'",[{\"\\"'])
def test_value_limit_is_exact_and_ignores_string_content(value):
    def build_body(value_count):
        return f'{{"rows": [{", ".join([value] * (value_count - 2))}]}}'.encode()

    assert len(parse_object(build_body(200_000))["rows"]) == 199_998
    assert get_parse_error(build_body(200_001)).reason == "must have at most 200,000 JSON values"


def test_digit_limit_applies_to_numbers_and_not_to_strings():
    value = {"number": 1 - 10**1000, "text": "9" * 5000}
    assert parse_object(json.dumps(value).encode()) == value
    assert get_parse_error(json.dumps(value | {"next": [10**1000]}).encode()).field == "next.0"


@given(st.floats(2.0**52, 1e22))
@example(2.0**53)
@example(2.0**64)
def test_large_float_is_accepted_as_printf_and_repr_format_it(value):
    for text in (repr(value), f"{value:.17g}", f"{value:.15e}", f"{value:.16e}", f"{value:.1f}"):
        assert float(parse_object(f'{{"a":{text}}}'.encode())["a"]) == float(text)
