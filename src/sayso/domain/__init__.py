"""Domain logic as pure functions, which do no I/O and take the current time as an argument."""
