"""Training of demand pacing policies."""
