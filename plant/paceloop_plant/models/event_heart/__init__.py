"""The event-level heart: two chambers without tissue."""
