"""The tick loop, and the clocks and links that drive it."""
