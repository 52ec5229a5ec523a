"""Seed ranges reserved for training. Seeds below 1,000,000 stay available for evaluation."""

TRAINING_SEEDS = range(1_000_000, 1_001_000)
VALIDATION_SEEDS = range(2_000_000, 2_001_000)
CHECK_SEEDS = range(3_000_000, 3_001_000)  # only scored, after training
