"""Renders untrusted values as HTML, for both the web UI and the evidence receiver."""
