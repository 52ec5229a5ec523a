"""Comparison of controllers on the same seeds."""
