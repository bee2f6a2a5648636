"""Creating, reviewing, polling and consuming approvals."""
