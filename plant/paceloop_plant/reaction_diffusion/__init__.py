"""Reaction-diffusion systems that test the tip detectors."""
