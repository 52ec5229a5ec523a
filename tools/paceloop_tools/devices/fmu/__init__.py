"""FMI co-simulation units as controllers."""
