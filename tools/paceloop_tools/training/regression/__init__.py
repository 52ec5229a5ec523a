"""Streaming ridge regression."""
