"""Tip detection in a user's frames."""
