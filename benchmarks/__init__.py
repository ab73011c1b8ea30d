"""Measurements: speed on a real schedd, and sizing on workflow traces. docs/benchmarks.md has the figures."""
