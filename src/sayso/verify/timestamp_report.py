"""What a log's RFC 3161 tokens prove. The field names are the keys of the `--json` report."""

from collections.abc import Iterator

import msgspec

from sayso.protocol.times import DAY, HOUR, MINUTE, SECOND

MAX_EXPECTED_DELAY_MS = HOUR


class TimestampedSize(msgspec.Struct, frozen=True):
    size: int
    existed_by: str


class CheckedTimestamps(msgspec.Struct):
    log: str
    tokens: int
    authorities: list[str]
    authority_checked: bool
    earliest: TimestampedSize
    latest: TimestampedSize
    covered_events: int = 0
    uncovered_events: int = 0
    earlier_events: int = 0  # Covered, but they precede a period export's range, which lacks their first tokens.
    late_events: int = 0  # Their first token was issued more than MAX_EXPECTED_DELAY_MS after their time.
    max_delay_seconds: int = 0
    most_delayed_event_id: str | None = None
    most_delayed_event_time: str | None = None

    def iter_lines(self) -> Iterator[str]:
        status = "" if self.authority_checked else ", unverified"
        yield f"Timestamps of {self.log} ({self.tokens:,}, from {'; '.join(self.authorities)}{status}):"
        for bound in dict.fromkeys((self.earliest, self.latest)):
            yield f"  Its first {bound.size:,} entries existed by {bound.existed_by}."
        delay = _format_duration(self.max_delay_seconds * SECOND)
        if self.covered_events:
            yield f"  Events covered: {self.covered_events:,}, each within {delay} of the time that it states."
        if self.late_events:
            yield (
                f"  WARNING: events first timestamped more than {_format_duration(MAX_EXPECTED_DELAY_MS)} after the"
                f" time that they state: {self.late_events:,}. The longest delay is {delay}, for"
                f" {self.most_delayed_event_id} of {self.most_delayed_event_time}."
                " An outage of the authority looks like this, and so does backdating."
            )


def _format_duration(duration_ms: int) -> str:
    """Round up, so that the result is still an upper bound."""
    units = ((DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes"))
    unit_ms, unit_name = next((unit for unit in units if duration_ms >= 2 * unit[0]), (SECOND, "s"))
    return f"{-(-duration_ms // unit_ms):,} {unit_name}"
