"""Training that imitates any controller from its logs."""
