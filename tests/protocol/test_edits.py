import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.protocol.edits import check_edit
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import dumps
from sayso.protocol.fields import FieldSpec
from sayso.protocol.rows import match_rows

ROWS_SPEC = {"type": "array", "items": "object", "fields": {"quantity": {"type": "int", "min": 1, "max": 9}}}
ORDER_SPEC = {
    "type": "object",
    "fields": {
        "note": {"type": "string", "required": True},
        "address": {"type": "object", "fields": {"city": {"type": "string"}}},
        "lines": ROWS_SPEC | {"minItems": 1},
    },
}
A, B, C = ({"sku": sku, "quantity": 1} for sku in "abc")
ORDER = {"id": 1, "note": None, "address": {"city": "Oslo", "country": "NO"}, "lines": [A, B, C]}


def check(spec, proposed, edited):
    return check_edit(FieldSpec.parse(spec), proposed, edited, "x")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": True}, "x.id: is locked"),
        ({"id": "1"}, "x.id: is locked"),
        ({"extra": None}, "x.extra: is locked"),
        ({"note": " "}, "x.note: must not be blank"),
        ({"address": None}, "x.address: must be an object"),
        ({"address": {"city": "Rome"}}, "x.address.country: is missing"),
        ({"address": {"country": "NO"}}, "x.address.city: is missing"),
        ({"address": {"city": None, "country": "NO"}}, "x.address.city: must be text"),
        ({"lines": {}}, "x.lines: must be a list"),
        ({"lines": []}, "x.lines: must have at least 1 item"),
        ({"lines": [A, B, C, C]}, "x.lines: has more rows"),
        ({"lines": [A, A, C]}, "x.lines.1.sku: is locked"),
        ({"lines": [A, A]}, "x.lines.1: matches no proposed row"),
        ({"lines": [C, A]}, "x.lines.1: matches no proposed row"),
        ({"lines": [A, 5, C]}, "x.lines.1: must be an object"),
        ({"lines": [B, C | {"quantity": 10}]}, "x.lines.1.quantity: must be at most 9"),
    ],
)
def test_invalid_edit_names_its_path(changes, message):
    with pytest.raises(InvalidFieldError, match=message):
        check(ORDER_SPEC, ORDER, ORDER | changes)


def test_unchanged_values_keep_their_proposed_form_and_skip_their_limits():
    proposed = {"id": 1.0, "note": "", "address": None, "lines": [A | {"quantity": 50}, None, B]}
    edited = {"lines": [A | {"quantity": 50}, None, B | {"quantity": 2.0}], "address": None, "note": "", "id": 1}
    expected = proposed | {"lines": [A | {"quantity": 50}, None, B | {"quantity": 2}]}
    assert dumps(check(ORDER_SPEC, proposed, edited)) == dumps(expected)


def test_absent_scalar_can_be_set_but_null_object_cannot():
    assert check(ORDER_SPEC, {}, {"note": "new"}) == {"note": "new"}
    with pytest.raises(InvalidFieldError, match=r"x\.address: cannot be edited"):
        check(ORDER_SPEC, {"address": None}, {"address": {"city": "Rome"}})
    with pytest.raises(InvalidFieldError, match=r"x\.lines: cannot be edited"):
        check(ORDER_SPEC, {}, {"lines": [A]})


def test_rows_with_equal_locked_fields_match_by_their_declared_values():
    spec = FieldSpec.parse(ROWS_SPEC | {"fields": {"sku": {"type": "string"}, "quantity": {"type": "int"}}})
    assert match_rows([A, B, C], [B, C], spec) == [1, 2]
    assert match_rows([A, B, C], [C | {"quantity": 2}], spec) == [2]
    assert match_rows([A, B, C], [C, A], spec) == [0, 1]


@pytest.mark.parametrize(
    ("text_format", "proposed", "edited", "expected"),
    [
        ("date", "2031-03-01", " 2031-03-02 ", "2031-03-02"),
        ("date", "2031-03-01", "2031-02-30", None),
        ("date", "2031-03-01", "2031-03-02T00:00", None),
        ("date-time", "2031-03-01T09:00:00+02:00", "2031-03-02 00:00", None),
        ("date-time", "2031-03-01T09:00:00+02:00", "2031-03-02 0:00 +0530", "2031-03-02T00:00:00+05:30"),
        ("date-time", "2031-03-01T09:00:00.123456789Z", "2031-03-02t00:00:01.5z", "2031-03-02T00:00:01.5Z"),
        ("date-time", "2031-03-01T09:00:00", "2031-03-02T00:00:00Z", None),
        ("date-time", "2031-03-01T09:00:00", "2031-03-02", None),
        ("date-time", "2031-03-01T09:00:00", "2031-03-02T00:00:00.1234567", None),
        ("date-time", None, "2031-03-02 00:00", "2031-03-02T00:00:00"),
        ("time", "09:00:00", "9:30", "09:30:00"),
        ("time", "09:00:00", "24:00", None),
        ("time", "09:00:00-05:00", "09:30", None),
        ("uuid", None, "123E4567E89B42D3A456426614174000", "123e4567-e89b-42d3-a456-426614174000"),
        ("uuid", None, "123", None),
    ],
)
def test_format_normalizes_or_rejects_strings_and_array_elements(text_format, proposed, edited, expected):
    spec, array_spec = {"type": "string", "format": text_format}, {"type": "array", "items": "string"}
    if expected:
        assert check(spec, proposed, edited) == expected
        assert check(spec | array_spec, [proposed], [edited]) == [expected]
    else:
        with pytest.raises(InvalidFieldError, match="x: must be a"):
            check(spec, proposed, edited)
        with pytest.raises(InvalidFieldError, match=r"x\.0: must be a"):
            check(spec | array_spec, [proposed], [edited])


LOCKED_VALUES = st.sampled_from([0, 1, True, False, "1", None, [1], [True], {"a": 1}])
ROW_LISTS = st.lists(st.fixed_dictionaries({"sku": LOCKED_VALUES, "quantity": st.integers(1, 3)}), max_size=5)


@given(ROW_LISTS, ROW_LISTS)
def test_edit_is_valid_exactly_if_its_locked_fields_are_a_subsequence(proposed, edited):
    remaining_skus = (repr(row["sku"]) for row in proposed)
    if all(repr(row["sku"]) in remaining_skus for row in edited):
        assert check(ROWS_SPEC, proposed, edited) == edited
    else:
        with pytest.raises(InvalidFieldError):
            check(ROWS_SPEC, proposed, edited)


@given(ROW_LISTS, st.data())
def test_removing_and_changing_rows_is_valid_and_leaves_the_proposal_intact(proposed, data):
    original = copy.deepcopy(proposed)
    retained_rows = [row for row in proposed if data.draw(st.booleans())]
    spec = FieldSpec.parse(ROWS_SPEC)
    assert repr([proposed[index] for index in match_rows(proposed, retained_rows, spec)]) == repr(retained_rows)
    edited = [row | {"quantity": data.draw(st.integers(1, 9))} for row in retained_rows]
    indexes = match_rows(proposed, edited, spec)
    assert indexes == sorted(set(indexes))
    assert repr(check(ROWS_SPEC, proposed, edited)) == repr(edited)
    assert repr(proposed) == repr(original)
