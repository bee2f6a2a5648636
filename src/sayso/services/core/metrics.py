"""Prometheus metrics. Histograms are per process; gauges are read from the database and cover all nodes."""

from sayso.domain.attempt import DeliveryStatus, Stage
from sayso.protocol.times import SECOND
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import queues, timestamps

_TIMESTAMP_GAUGE_DESCRIPTIONS = {
    "timestamp_failures": "Consecutive failed requests to the timestamp authority",
    "oldest_untimestamped_seconds": "Age of the oldest checkpoint that no timestamp token covers",
}


def _read_timestamp_gauges(tx: Transaction) -> tuple[int, float]:
    waiting_since = min((backlog.waiting_since for backlog in timestamps.list_backlogs(tx)), default=tx.now)
    return timestamps.get_authority_state(tx).failure_count, max(0, tx.now - waiting_since) / SECOND


class Metrics:
    def __init__(self) -> None:
        from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector

        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Histogram(
            "sayso_request_seconds", "Time until the response starts", ["route", "status"], registry=registry
        )
        self._attempts = Histogram(
            "sayso_attempt_seconds", "Duration of calls to origins and sinks", ["stage", "outcome"], registry=registry
        )
        self._gauges = {
            name: Gauge(f"sayso_{name}", description, registry=registry)
            for name, description in queues.GAUGE_DESCRIPTIONS.items()
        }
        self._timestamp_gauges = [
            Gauge(f"sayso_{name}", description, registry=registry)
            for name, description in _TIMESTAMP_GAUGE_DESCRIPTIONS.items()
        ]

    def observe_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).observe(seconds)

    def observe_attempt(self, stage: Stage, outcome: DeliveryStatus, seconds: float) -> None:
        self._attempts.labels(stage, outcome.value).observe(seconds)

    async def render_exposition(self, db: Database, *, has_timestamp_authority: bool) -> bytes:
        from prometheus_client import generate_latest

        for name, value in (await db.read(queues.read_gauges))._asdict().items():
            self._gauges[name].set(value)
        if has_timestamp_authority:
            for gauge, value in zip(self._timestamp_gauges, await db.read(_read_timestamp_gauges), strict=True):
                gauge.set(value)
        return generate_latest(self._registry)
