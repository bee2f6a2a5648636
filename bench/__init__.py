"""Benchmarks. Absolute figures vary between runs and machines, so each benchmark reports ratios within one run."""
