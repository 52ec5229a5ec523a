"""Output files, worker pools and formatting."""
