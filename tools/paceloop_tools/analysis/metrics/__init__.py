"""The metrics of a run summary."""
