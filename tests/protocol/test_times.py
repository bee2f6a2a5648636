import pytest

from sayso.protocol.times import from_iso, to_iso


@pytest.mark.parametrize(
    "text",
    ["2030-01-31T17:00:00Z", "2030-01-31t17:00:00z", "2030-01-31T18:30:00+01:30", "2030-01-31T17:00:00.000999999Z"],
)
def test_time_with_any_offset_is_formatted_as_utc_milliseconds(text):
    assert to_iso(from_iso(text)) == "2030-01-31T17:00:00.000Z"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("tomorrow", "ISO 8601"),
        ("2030-02-30T00:00:00Z", "ISO 8601"),
        ("2030-01-31T17:00:00", "UTC offset"),
        ("2030-01-31", "UTC offset"),
        ("9999-12-31T23:59:59-10:00", "9999"),
    ],
)
def test_invalid_or_naive_time_is_rejected(text, reason):
    with pytest.raises(ValueError, match=reason):
        from_iso(text)
