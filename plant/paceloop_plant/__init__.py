"""The simulated heart, its scenarios, the clocked loop around it, and the run log."""
