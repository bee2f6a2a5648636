"""Real server processes and loopback stubs for the tests and the benchmarks."""
