"""Cell models as equations: the built-ins, and those imported from files."""
