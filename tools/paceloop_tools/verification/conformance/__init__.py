"""Wire protocol conformance checks."""
