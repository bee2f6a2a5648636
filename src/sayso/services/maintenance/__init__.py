"""Backups, erasure, diagnostics and periodic tasks."""
