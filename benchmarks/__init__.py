"""Simulation studies and timings. Run each with `python -m benchmarks.NAME --help`."""
