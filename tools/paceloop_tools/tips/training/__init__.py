"""Training of tip detectors."""
