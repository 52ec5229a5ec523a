"""Frame sequences with known tips."""
