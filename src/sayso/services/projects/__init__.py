"""Projects, their config, rules and insights."""
