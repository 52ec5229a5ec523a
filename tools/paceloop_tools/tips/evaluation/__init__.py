"""Evaluation of tip detectors."""
