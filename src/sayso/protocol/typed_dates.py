"""Parses dates, times and time zones as users type them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from sayso.protocol.times import DAY, SECOND, from_iso

ACCEPTED_FORMS = "2026-12-01, 1 Dec 2026, 1 Dec 2026 17:00, December 2026, this month or 2026-12-01T17:00:00Z"
# 9999-12-31T00:00Z, which `datetime` can represent in every time zone.
MAX_TIMESTAMP_MS = 253_402_214_400_000

# A numeric day before the month is accepted with dots, because no locale writes the month first with dots.
_DAY_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d %Y")
_MONTH_FORMATS = ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y")
_TIME_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M%p", "%I%p")
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
_TIME_PATTERN = re.compile(
    r"(?: at |[ t])(?P<time>\d{1,2}(?::\d\d){1,2}(?:\.\d+)?(?: ?[ap]m)?|\d{1,2} ?[ap]m)"
    # A query string decodes an unescaped "+" as a space.
    r"(?P<offset> ?(?:z|utc)|(?: ?[+-]| )\d\d(?::?\d\d)?)?$"
)
_ORDINAL_SUFFIX_PATTERN = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_LONG_MONTH_PATTERN = re.compile(
    r"\b(?:january|february|march|april|june|july|august|sept|september|october|november|december)\b"
)
_AMBIGUOUS_DAY_PATTERN = re.compile(r"\d{1,2}([/-])\d{1,2}\1(?:\d{4}|\d\d)")
_FORMAT_ERROR = "must be a valid date with its year, such as {}"


class TimeRange(NamedTuple):
    """Timestamps in milliseconds. `end` is exclusive, and equals `start` if the text named an instant."""

    start: int
    end: int


@cache
def _get_zone_names() -> dict[str, str]:
    return {_normalize_zone_name(name): name for name in available_timezones() - {"localtime"}}


def _normalize_zone_name(name: str) -> str:
    return "_".join(name.lower().replace("+", " ").split())


def parse_time_zone(name: str) -> tzinfo:
    """Raise ValueError unless `name` is an IANA time zone, ignoring case. `str()` of the result is its exact name."""
    if (normalized_name := _normalize_zone_name(name)) == "utc":  # It needs no time zone database.
        return UTC
    if (zone_name := _get_zone_names().get(normalized_name)) is None:
        raise ValueError("must be a time zone name, such as Europe/Berlin or UTC")
    return ZoneInfo(zone_name)


def build_future_examples(now: int) -> str:
    """Return the `examples` for an input that must be in the future: a day 30 days from `now`, in several forms."""
    day = datetime.fromtimestamp((now + 30 * DAY) // SECOND, UTC).date()
    return f"{day}, {day.day} {day:%b %Y}, {day.day} {day:%b %Y} 17:00 or {day}T17:00:00Z"


def parse_time_range(text: str, zone: tzinfo, now: int, examples: str = ACCEPTED_FORMS) -> TimeRange:
    """Return the instant, day, week, month, quarter or year that `text` names in `zone`.

    Raise ValueError otherwise, with `examples` in the message.
    """
    with suppress(ValueError):
        return TimeRange(timestamp := _clamp_timestamp(from_iso(text)), timestamp)
    text = _ORDINAL_SUFFIX_PATTERN.sub("", " ".join(text.lower().replace(",", " ").split()))
    text = _LONG_MONTH_PATTERN.sub(lambda month: month[0][:3], text)
    today = datetime.fromtimestamp(now // SECOND, zone).date()
    if time_match := _TIME_PATTERN.search(text):
        day, end_day = _parse_days(text[: time_match.start()], today, examples)
        clock_time = _parse_with_formats(time_match["time"].replace(" ", ""), _TIME_FORMATS)
        if clock_time is None or (end_day - day).days > 1:
            raise ValueError(_FORMAT_ERROR.format(examples))
        timestamp = _convert_local_time(datetime.combine(day, clock_time.time()), time_match["offset"], zone)
        return TimeRange(timestamp, timestamp)
    # If the clocks skip or repeat midnight, fold=0 gives the first instant of the day.
    return TimeRange(
        *(_to_timestamp(datetime.combine(day, time(), zone)) for day in _parse_days(text, today, examples))
    )


def _parse_days(text: str, today: date, examples: str) -> tuple[date, date]:
    """Return the first day that `text` names, and the day after the last."""
    if _AMBIGUOUS_DAY_PATTERN.fullmatch(text):
        raise ValueError(f"is ambiguous, because either the day or the month could be first. Use {examples}")
    if text in ("today", "yesterday"):
        return _get_day_range(today - timedelta(days=text == "yesterday"), 1)
    if match := re.fullmatch(r"(?:last|past) ([1-9]\d{0,3}) days?", text):
        return _get_day_range(today - timedelta(days=int(match[1]) - 1), int(match[1]))
    if match := re.fullmatch(r"(this|last|previous) (week|month|quarter|year)", text):
        units_ago = int(match[1] != "this")
        if match[2] == "week":
            return _get_day_range(today - timedelta(days=today.weekday(), weeks=units_ago), 7)
        month_count = _MONTHS_PER_UNIT[match[2]]
        return _get_month_range(today.year, ((today.month - 1) // month_count - units_ago) * month_count, month_count)
    if match := re.fullmatch(r"(?:q([1-4]) ?)?([1-9]\d{3})", text):
        return _get_month_range(int(match[2]), (int(match[1] or 1) - 1) * 3, 3 if match[1] else 12)
    if day := _parse_with_formats(text, _DAY_FORMATS):
        return _get_day_range(day.date(), 1)
    if month := _parse_with_formats(text, _MONTH_FORMATS):
        return _get_month_range(month.year, month.month - 1, 1)
    with suppress(ValueError):
        return _get_day_range(date.fromisoformat(text.upper()), 1)
    raise ValueError(_FORMAT_ERROR.format(examples))


def _get_day_range(first_day: date, day_count: int) -> tuple[date, date]:
    return first_day, date.fromordinal(min(first_day.toordinal() + day_count, date.max.toordinal()))


def _get_month_range(year: int, month_index: int, month_count: int) -> tuple[date, date]:
    """`month_index` counts from January of `year`, and can be negative."""

    def get_first_day(index: int) -> date:
        return date(year + index // 12, index % 12 + 1, 1) if year + index // 12 <= date.max.year else date.max

    return get_first_day(month_index), get_first_day(month_index + month_count)


def _parse_with_formats(text: str, formats: tuple[str, ...]) -> datetime | None:
    for text_format in formats:
        with suppress(ValueError):
            return datetime.strptime(text, text_format).replace(tzinfo=UTC)
    return None


def _convert_local_time(local_time: datetime, offset: str | None, zone: tzinfo) -> int:
    if offset := (offset or "").strip().replace("utc", "z"):
        return _clamp_timestamp(from_iso(f"{local_time.isoformat()}{'+' * offset[0].isdigit()}{offset}"))
    first, second = (_to_timestamp(local_time.replace(tzinfo=zone, fold=fold)) for fold in (0, 1))
    if first != second:
        cause = "occurs twice" if first < second else "does not exist"
        raise ValueError(f"{cause} in {zone}, because the clocks change. Add a UTC offset, such as +01:00")
    return first


def _to_timestamp(value: datetime) -> int:
    return _clamp_timestamp((value - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1))


def _clamp_timestamp(timestamp_ms: int) -> int:
    return min(max(timestamp_ms, 0), MAX_TIMESTAMP_MS)
