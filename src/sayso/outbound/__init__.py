"""Outbound HTTP. Every call to an origin, sink or channel is checked against the address policy here."""
