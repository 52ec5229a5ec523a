"""Baseline controllers."""
