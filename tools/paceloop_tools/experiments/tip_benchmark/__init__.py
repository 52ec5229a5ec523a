"""Benchmark of the tip detectors."""
