"""Commits state transitions, and delivers their events and decisions."""
