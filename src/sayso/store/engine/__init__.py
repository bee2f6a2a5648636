"""Connections, transactions and encryption, for SQLite and PostgreSQL."""
