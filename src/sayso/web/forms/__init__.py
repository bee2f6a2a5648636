"""Builds HTML form controls, and parses what they submit."""
