"""The standard pacemaker modes, for a heart with chambers. See `docs/pacemakers.md`."""
