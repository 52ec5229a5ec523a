"""Replay of run logs."""
