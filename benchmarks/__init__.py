"""Benchmarks on generated input. `python -m benchmarks` runs them all beside the peers."""
