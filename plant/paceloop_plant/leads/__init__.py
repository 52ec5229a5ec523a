"""Everything between a plant model and the wire."""
