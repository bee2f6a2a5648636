"""The query parameters that select a period, shared by the inbox, the exports and the audit archive."""

from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from pydantic import Field

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.models import Name, Query
from sayso.protocol.times import SECOND
from sayso.protocol.typed_dates import ACCEPTED_FORMS, TimeRange, parse_time_range, parse_time_zone


class ResolvedPeriod(NamedTuple):
    """Timestamps in milliseconds. `end` is exclusive, and None is an open bound. `str(zone)` is the IANA name."""

    start: int | None
    end: int | None
    zone: tzinfo

    def describe(self) -> str:
        """Return text such as "from 2026-12-01 00:00 until 2027-01-01 00:00 (Europe/Berlin)"."""
        bounds = [
            f"{word} {format_local_time(timestamp, self.zone)}"
            for word, timestamp in (("from", self.start), ("until", self.end))
            if timestamp is not None
        ]
        return f"{' '.join(bounds) or 'at any time'} ({self.zone})"


def format_local_time(timestamp_ms: int, zone: tzinfo) -> str:
    local_time = datetime.fromtimestamp(timestamp_ms // SECOND, zone)
    return local_time.strftime("%Y-%m-%d %H:%M:%S" if local_time.second else "%Y-%m-%d %H:%M")


class PeriodParameters(Query):
    """Subclass it to add other parameters. The values stay as typed until `resolve_period` is called."""

    from_text: Name = Field("", alias="from", description=f"The start of the period, such as {ACCEPTED_FORMS}.")
    to_text: Name = Field("", alias="to", description="Its end. A day or month is included, and a time is excluded.")
    period: Name = Field("", description="Sets both `from` and `to`, such as `December 2026` or `last month`.")
    time_zone: Name = Field("", description="The IANA time zone of dates without a UTC offset. The default is UTC.")

    @property
    def has_period(self) -> bool:
        return any(map(str.strip, (self.from_text, self.to_text, self.period)))

    def resolve_period(self, now: int) -> ResolvedPeriod:
        """Raise InvalidFieldError for an invalid parameter, or if the period is empty."""
        try:
            zone = parse_time_zone(self.time_zone) if self.time_zone.strip() else UTC
        except ValueError as error:
            raise InvalidFieldError("timeZone", str(error)) from None
        first = _parse_parameter("from", self.from_text, zone, now)
        last = _parse_parameter("to", self.to_text, zone, now)
        if whole := _parse_parameter("period", self.period, zone, now):
            if first or last:
                raise InvalidFieldError("period", "cannot be combined with from or to")
            if whole.start == whole.end:
                raise InvalidFieldError("period", "must be a day or longer, such as December 2026 or last month")
            first = last = whole
        if last and last.end <= (first.start if first else 0):
            raise InvalidFieldError("to", "must be later than from")
        return ResolvedPeriod(first.start if first else None, last.end if last else None, zone)


def _parse_parameter(name: str, text: str, zone: tzinfo, now: int) -> TimeRange | None:
    try:
        return parse_time_range(text, zone, now) if text.strip() else None
    except ValueError as error:
        raise InvalidFieldError(name, str(error)) from None
