"""Latency profiles and traces."""
