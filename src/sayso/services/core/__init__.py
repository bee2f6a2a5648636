"""What every service shares: the context, authorization, the outbox, limits and telemetry."""
