"""Per-cell statistics that accumulate during a run."""
