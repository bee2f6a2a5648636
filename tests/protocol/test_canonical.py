import json

import pytest
import rfc8785 as oracle
from hypothesis import given
from hypothesis import strategies as st

from sayso.protocol.canonical import encode_canonical, encode_rfc8785, hash_json

MAX_SAFE_INTEGER = 2**53 - 1
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
SCALARS = st.none() | st.booleans() | st.integers(-MAX_SAFE_INTEGER, MAX_SAFE_INTEGER) | FLOATS | st.text()
JSON_LIKE_TEXT = st.lists(st.sampled_from(["1.0", "-0", ",", "]", '"', ":", "\\", "null", "😀", "\ue000", "～"])).map(
    "".join
)


def build_document_strategy(keys):
    return st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=15)


@pytest.mark.parametrize(
    ("json_text", "expected"),
    [
        ("{}", "{}"),
        ('{"b":[{"z":null,"a":true}],"a":{}}', '{"a":{},"b":[{"a":true,"z":null}]}'),
        ("[50.0,1e2,-0.0]", "[50,100,0]"),
        ("[0.00001,1e-6,1e-7,1e21,1.5e20]", "[0.00001,0.000001,1e-7,1e+21,150000000000000000000]"),
        ("[19.99,0.30000000000000004]", "[19.99,0.30000000000000004]"),
        ("[9007199254740993,-1000000000000000000000001]", "[9007199254740993,-1000000000000000000000001]"),
        ('{"b":1,"10":2,"9":3,"$":4,"0":5}', '{"0":5,"9":3,"10":2,"$":4,"b":1}'),
        ('[{"x":{"10":1,"9":2}}]', '[{"x":{"9":2,"10":1}}]'),
        (
            '{"01":1,"-1":2,"1.5":3,"4294967295":4,"4294967294":5," ":6}',
            '{"4294967294":5," ":6,"-1":2,"01":1,"1.5":3,"4294967295":4}',
        ),
        ('{"٣":1,"a":2,"7":3}', '{"7":3,"a":2,"٣":1}'),
        ('{"v1.0,":2.0,"a":"[1.0]","b":[-10.0,null]}', '{"a":"[1.0]","b":[-10,null],"v1.0,":2}'),
        (r'{"～\"":1,"😀\"a":2}', r'{"😀\"a":2,"～\"":1}'),
        ('{"～":1,"😀":2,"z":3}', '{"z":3,"😀":2,"～":1}'),
        (r'"a\"b\\c\n\t\u0000\u001f\u007f\u2028/"', '"a\\"b\\\\c\\n\\t\\u0000\\u001f\x7f\u2028/"'),
    ],
)
def test_canonical_encoding_matches_reference_vectors(json_text, expected):
    assert encode_canonical(json.loads(json_text)).decode() == expected


def test_hash_matches_reference_vector():
    expected = "83b1b337ff0bb419d2bdc41172781637880696ca89f3bf4068d4ccbbbf44c02f"
    assert hash_json({"orderId": "OR-123", "amount": 50}) == expected


@given(build_document_strategy(st.text() | st.integers(0, 200).map(str)))
def test_rfc8785_encoding_matches_third_party_implementation(value):
    assert encode_rfc8785(value) == oracle.dumps(value)


@given(build_document_strategy(st.text().filter(lambda key: not key.isdigit())))
def test_canonical_encoding_without_index_keys_equals_rfc8785(value):
    assert encode_canonical(value) == oracle.dumps(value)


@given(
    st.lists(
        FLOATS
        | st.builds(
            lambda mantissa, exponent: float(f"{mantissa}e{exponent}"), st.integers(-999, 999), st.integers(-12, 25)
        )
    )
)
def test_numbers_are_formatted_as_in_javascript(numbers):
    assert encode_canonical(numbers) == oracle.dumps(numbers)


@given(st.dictionaries(JSON_LIKE_TEXT, st.lists(JSON_LIKE_TEXT | st.sampled_from([None, -0.0, 1.0, -10.0, 0.5]))))
def test_strings_that_resemble_json_are_not_rewritten(value):
    assert encode_canonical(value) == oracle.dumps(value)


@given(st.sets(st.integers(0, 2**32 - 2), min_size=1), st.sets(st.text("!$-az", min_size=1)))
def test_index_keys_sort_first_in_numeric_order(indexes, names):
    decoded = json.loads(encode_canonical(dict.fromkeys([*names, *map(str, indexes)])))
    assert list(decoded) == [*map(str, sorted(indexes)), *sorted(names)]


@pytest.mark.parametrize(
    ("value", "error"), [(float("nan"), ValueError), (float("inf"), ValueError), (object(), TypeError)]
)
def test_hash_rejects_non_json_values(value, error):
    with pytest.raises(error):
        hash_json({"a": value})


def test_hash_with_index_keys_matches_reference_vector():
    expected = "001ac8bc6a67dbddba43d20f7ccda632835e5d2d3747125446dc9bf304017e96"
    assert hash_json({"b": 1, "10": 2, "9": 3, "$": 4, "0": 5}) == expected
