"""The tissue solver."""
