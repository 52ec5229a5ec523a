"""Verification of controllers."""
