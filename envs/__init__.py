"""Benchmarks: demonstrations, simulators and splits."""
