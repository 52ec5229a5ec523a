"""Reproduction of the thesis's tables."""
