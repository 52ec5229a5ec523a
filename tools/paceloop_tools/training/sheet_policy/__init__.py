"""Training of pacing policies for tissue sheets."""
