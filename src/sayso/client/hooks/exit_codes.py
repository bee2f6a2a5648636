"""The exit codes of the hook's Python process. Neither is 0, with which an empty or truncated file also exits."""

ANSWERED = 100  # The answer is on stdout. The agent sees exit code 0.
BLOCKED = 101  # The reason is on stderr. The agent sees exit code 2.
