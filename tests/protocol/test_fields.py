from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.fields import FieldSpec

STRING_SPEC = {"type": "string", "minLength": 2, "maxLength": 3}
INT_SPEC = {"type": "int", "min": 1, "max": 500}
FLOAT_SPEC = {"type": "float", "min": 0.05, "max": 1.05, "step": 0.1}
ENUM_SPEC = {"type": "enum", "options": ["full", {"value": "late", "text": "Came late"}]}
ARRAY_SPEC = {"type": "array", "items": "int", "minItems": 1, "maxItems": 2, "max": 9}


def check_value(spec, value):
    return FieldSpec.parse(spec).check(value, "x")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "type: is required"),
        ({"type": "date"}, "type: must be 'string', 'int'"),
        ({"type": "enum"}, "needs options"),
        ({"type": "enum", "options": []}, "options: must not be empty"),
        ({"type": "enum", "options": [1]}, "options.0: must be text"),
        ({"type": "enum", "options": [{"text": "A"}]}, "options.0.value: is required"),
        ({"type": "array"}, "needs items"),
        ({"type": "array", "items": "bool"}, "items: must be"),
        ({"type": "int", "min": 2, "max": 1}, "min is greater than max"),
        ({"type": "string", "minLength": 2, "maxLength": 1}, "minLength is greater than maxLength"),
        ({"type": "array", "items": "int", "minItems": 2, "maxItems": 1}, "minItems is greater than maxItems"),
        ({"type": "string", "maxLength": -1}, "maxLength: must be greater than or equal to 0"),
        ({"type": "string", "maxLength": 1.5}, "maxLength: must be a whole number"),
        ({"type": "float", "step": 0}, "step must be greater than 0"),
        ({"type": "int", "max": "5"}, "max: must be a number"),
        ({"type": "int", "max": True}, "max: must be a number"),
        ({"type": "int", "maximum": 5}, "maximum: is not a known key"),
        ({"type": "string", "max_length": 5}, "max_length: is not a known key"),
        ({"type": "string", "max": 5}, "max does not apply"),
        ({"type": "int", "items": "int"}, "items does not apply"),
        ({"type": "array", "items": "string", "max": 5}, "max does not apply"),
    ],
)
def test_unenforceable_spec_is_rejected(spec, message):
    with pytest.raises(InvalidFieldError, match=message):
        FieldSpec.parse(spec)


@pytest.mark.parametrize(
    ("spec", "value", "expected"),
    [
        (STRING_SPEC, "ab", "ab"),
        (STRING_SPEC, "😀😀😀", "😀😀😀"),
        (STRING_SPEC, " a ", " a "),
        ({"type": "string", "maxLength": None}, "", ""),
        (INT_SPEC, 1, 1),
        (INT_SPEC, 500, 500),
        (INT_SPEC, 50.0, 50),
        ({"type": "int"}, 2**53 + 1, 2**53 + 1),
        ({"type": "int", "max": 1e23}, 1e23, 10**23),
        ({"type": "int", "min": 1, "step": 5}, 11, 11),
        (FLOAT_SPEC, 0.05, 0.05),
        (FLOAT_SPEC, 0.35, 0.35),
        (FLOAT_SPEC, 1.05, 1.05),
        ({"type": "float", "step": 0.1}, -0.3, -0.3),
        ({"type": "float"}, 2, 2),
        ({"type": "bool"}, False, False),
        (ENUM_SPEC, "full", "full"),
        (ENUM_SPEC, "late", "late"),
        (ARRAY_SPEC, [1.0, 9], [1, 9]),
        ({"type": "array", "items": "string"}, [], []),
        ({"type": "array", "items": "float"}, [0.5], [0.5]),
    ],
)
def test_value_within_limits_is_returned_with_field_type(spec, value, expected):
    assert repr(check_value(spec, value)) == repr(expected)


@pytest.mark.parametrize(
    ("spec", "value", "message"),
    [
        (STRING_SPEC, "😀", "x: must be at least 2 characters long."),
        (STRING_SPEC, "abcd", "x: must be at most 3 characters long."),
        (STRING_SPEC, 12, "x: must be text."),
        ({"type": "string", "maxLength": 0}, "a", "x: must be at most 0 characters long."),
        (INT_SPEC, 0, "x: must be at least 1."),
        (INT_SPEC, 501, "x: must be at most 500."),
        (INT_SPEC, 1.5, "x: must be a whole number."),
        (INT_SPEC, True, "x: must be a number."),
        (INT_SPEC, "50", "x: must be a number."),
        (INT_SPEC, float("nan"), "x: must be a number."),
        ({"type": "float"}, float("inf"), "x: must be a number."),
        ({"type": "int", "min": 0}, -1, "x: must be at least 0."),
        ({"type": "int", "max": 2**53}, 2**53 + 1, "x: must be at most 9007199254740992."),
        ({"type": "int", "min": 1e23}, 10**23 - 1, "x: must be at least 1e+23."),
        (FLOAT_SPEC, 0.3, "x: must be in steps of 0.1 from 0.05."),
        ({"type": "float", "step": 0.1}, 0.1 + 0.2, "x: must be in steps of 0.1 from 0."),
        (FLOAT_SPEC, 1.15, "x: must be at most 1.05."),
        ({"type": "bool"}, 1, "x: must be true or false."),
        ({"type": "bool"}, "true", "x: must be true or false."),
        (ENUM_SPEC, "Came late", "x: must be one of: full, late."),
        (ENUM_SPEC, ["full"], "x: must be one of: full, late."),
        (ARRAY_SPEC, 1, "x: must be a list."),
        (ARRAY_SPEC, [], "x: must have at least 1 item."),
        (ARRAY_SPEC, [1, 2, 3], "x: must have at most 2 items."),
        (ARRAY_SPEC, [1, 10], "x.1: must be at most 9."),
        (ARRAY_SPEC, [{"n": 1}], "x.0: must be a number."),
        ({"type": "array", "items": "string"}, [["a"]], "x.0: must be text."),
    ],
)
def test_value_outside_limits_is_rejected_with_reason(spec, value, message):
    with pytest.raises(InvalidFieldError) as exc_info:
        check_value(spec, value)
    assert str(exc_info.value) == message


@pytest.mark.parametrize(
    "spec", [STRING_SPEC, INT_SPEC, FLOAT_SPEC, {"type": "bool"}, ENUM_SPEC, ARRAY_SPEC], ids=lambda spec: spec["type"]
)
@pytest.mark.parametrize("value", [None, {}])
def test_every_type_rejects_null_and_object(spec, value):
    with pytest.raises(InvalidFieldError):
        check_value(spec, value)


@given(st.integers(-(10**6), 10**6), st.integers(2, 999), st.integers(0, 10**4), st.integers(0, 6))
def test_step_is_checked_in_decimal_arithmetic(start, step, count, decimal_places):
    def scale_to_float(units):
        return float(Decimal(units).scaleb(-decimal_places))

    spec = {"type": "float", "min": scale_to_float(start), "step": scale_to_float(step)}
    aligned_value = start + count * step
    assert check_value(spec, scale_to_float(aligned_value)) == scale_to_float(aligned_value)
    with pytest.raises(InvalidFieldError, match="in steps of"):
        check_value(spec, scale_to_float(aligned_value + 1))


@given(st.integers(), st.integers(0), st.integers())
def test_integer_is_accepted_only_within_range(minimum, width, value):
    spec = {"type": "int", "min": minimum, "max": minimum + width}
    if minimum <= value <= minimum + width:
        assert check_value(spec, value) == value
    else:
        with pytest.raises(InvalidFieldError):
            check_value(spec, value)
