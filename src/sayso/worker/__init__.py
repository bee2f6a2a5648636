"""A server's background work."""
