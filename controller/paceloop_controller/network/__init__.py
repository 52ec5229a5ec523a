"""The echo state network."""
