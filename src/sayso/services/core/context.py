"""The dependencies that the services of a running server share."""

from dataclasses import dataclass, field, replace

from sayso.outbound.client import OutboundHttpClient
from sayso.outbound.policy import AddressPolicy
from sayso.runtime.capacity import Capacity
from sayso.services.core.metrics import Metrics
from sayso.services.core.outbox import Outbox
from sayso.services.core.rate_limit import RateLimit
from sayso.services.core.tracing import TraceOutcome
from sayso.settings import Settings
from sayso.store.engine.database import Database


@dataclass(frozen=True)
class Context:
    settings: Settings
    db: Database
    outbound: OutboundHttpClient
    # For URLs supplied by a non-loopback request. It has its own connection pool and DNS cache, so that it never reuses
    # a connection to loopback.
    remote_outbound: OutboundHttpClient
    rate_limit: RateLimit
    trace: TraceOutcome | None = None
    metrics: Metrics | None = None
    outbox: Outbox = field(default_factory=Outbox)
    capacity: Capacity = field(default_factory=Capacity)


def create_outbound_client(settings: Settings, *, is_remote: bool = False) -> OutboundHttpClient:
    policy = AddressPolicy.from_settings(settings.public_url, settings.allow_networks)
    if is_remote:
        return OutboundHttpClient(replace(policy, allow_loopback=False))
    return OutboundHttpClient(policy, s3_locations=settings.s3_server_credentials_for)
