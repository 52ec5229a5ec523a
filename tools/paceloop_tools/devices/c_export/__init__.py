"""Export of networks as C headers."""
