import re
from datetime import UTC

import pytest

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.periods import PeriodParameters
from sayso.protocol.times import from_iso, to_iso
from sayso.protocol.typed_dates import build_future_examples, parse_time_range

NOW = from_iso("2026-12-31T23:30:00Z")  # A Thursday. It is already January in Berlin.


def resolve_period(**parameters):
    period = PeriodParameters.parse(parameters).resolve_period(NOW)
    return tuple(None if bound is None else to_iso(bound).removesuffix(":00.000Z") for bound in period[:2])


@pytest.mark.parametrize(
    ("texts", "zone", "start", "end"),
    [
        (
            [
                "2026-12-01",
                " 2026/12/1\r\n",
                "1.12.2026",
                "1  DEC 2026",
                "December 1st, 2026",
                "1-Dec-2026",
                "20261201",
            ],
            "",
            "2026-12-01T00:00",
            "2026-12-02T00:00",
        ),
        (
            ["December 2026", "2026-12", "12/2026", " Last  Month "],
            "europe/berlin",
            "2026-11-30T23:00",
            "2026-12-31T23:00",
        ),
        (["last month", "nov 2026"], "utc", "2026-11-01T00:00", "2026-12-01T00:00"),
        (["last quarter", "Q3 2026"], " ", "2026-07-01T00:00", "2026-10-01T00:00"),
        (["this year", "2026"], "", "2026-01-01T00:00", "2027-01-01T00:00"),
        (["Sept 2026"], "Etc/GMT 1", "2026-09-01T01:00", "2026-10-01T01:00"),
        (["last week"], "", "2026-12-21T00:00", "2026-12-28T00:00"),
        (["last 7 days"], "", "2026-12-25T00:00", "2027-01-01T00:00"),
        (["yesterday"], "Europe/Berlin", "2026-12-30T23:00", "2026-12-31T23:00"),
        (["2026-03-29"], "Europe/Berlin", "2026-03-28T23:00", "2026-03-29T22:00"),  # 23 hours.
        (["2026-10-25"], "Europe/Berlin", "2026-10-24T22:00", "2026-10-25T23:00"),  # 25 hours.
        (["2024-09-08"], "America/Santiago", "2024-09-08T04:00", "2024-09-09T03:00"),  # Midnight is skipped.
        (["2024-11-03"], "America/Havana", "2024-11-03T04:00", "2024-11-04T05:00"),  # Midnight is repeated.
    ],
)
def test_date_covers_its_whole_range_in_time_zone(texts, zone, start, end):
    for text in texts:
        assert resolve_period(period=text, timeZone=zone) == (start, end), text
        assert resolve_period(**{"from": text, "to": text}, timeZone=zone) == (start, end), text


def test_time_is_an_exact_bound():
    local_times = ["2030-08-01T17:00", "1 August 2030 at 5 pm", "Aug 1, 2030, 5:00PM", "1.8.2030 17:00:00"]
    offset_times = ["2030-08-01T21:00:00Z", "2030-08-01T23:00:00.000 02:00", "2030-08-01 23:00 0200"]
    for text in [*local_times, *offset_times, "1 Aug 2030 21:00 UTC", "1 Aug 2030 20:00 -01:00"]:
        assert resolve_period(to=text, timeZone=" america/new york ") == (None, "2030-08-01T21:00"), text


def test_extreme_dates_are_clamped():
    parameters = {"from": "0001-01-01", "to": "9999-12-31", "timeZone": "America/New_York"}
    assert resolve_period(**parameters) == ("1970-01-01T00:00", "9999-12-31T00:00")


def test_description_states_time_zone():
    period = PeriodParameters.parse({"period": "2026-12", "timeZone": "asia/tokyo"}).resolve_period(NOW)
    assert period.describe() == "from 2026-12-01 00:00 until 2027-01-01 00:00 (Asia/Tokyo)"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        *(({"from": text}, "from.* is ambiguous.*1 Dec 2026") for text in ("01/12/2026", "1-12-26 10:00")),
        *(
            ({"to": text}, "to.* must be a valid date with its year.*1 Dec 2026")
            for text in ("31 Jan", "30.2.2030", "2030-01-31 25:00", "Dec 2026 10:00", "\0")
        ),
        ({"to": "2026-03-29 02:30", "timeZone": "Europe/Berlin"}, "does not exist in Europe/Berlin"),
        ({"to": "2026-10-25 02:30", "timeZone": "Europe/Berlin"}, "occurs twice in Europe/Berlin"),
        *(({"timeZone": name}, "must be a time zone name") for name in ("Europe", "../UTC", "localtime")),
        ({"from": "2026-12-02", "to": "2026-12-01"}, "must be later than from"),
        ({"period": "2026-12", "to": "2026-12-05"}, "cannot be combined"),
        ({"period": "2026-12-01T00:00Z"}, "must be a day or longer"),
    ],
)
def test_invalid_period_error_names_cause(parameters, message):
    with pytest.raises(InvalidFieldError, match=message):
        resolve_period(**parameters)


@pytest.mark.parametrize("text", ["soon", "1/2/2030", "2030-01-31 25:00"])
def test_error_for_a_future_date_suggests_only_future_dates(text):
    examples = build_future_examples(NOW)
    with pytest.raises(ValueError, match=f"{examples}$"):
        parse_time_range(text, UTC, NOW, examples)
    assert [parse_time_range(example, UTC, NOW).start > NOW for example in re.split(", | or ", examples)] == [True] * 4
