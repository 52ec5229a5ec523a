"""Reports, figures and the live view."""
