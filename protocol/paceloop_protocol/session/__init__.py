"""The plant-side protocol state machine, free of I/O."""
