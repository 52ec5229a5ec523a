"""The single-sheet tissue model."""
