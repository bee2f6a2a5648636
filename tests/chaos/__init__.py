"""The fault harness. `make chaos` runs it at length."""
