"""Support for controllers that are not written in Python or run on another host."""
