"""The two-chamber heart model."""
