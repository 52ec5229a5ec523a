"""The scenario schema and its loader."""
