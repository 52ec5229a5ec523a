"""Training, evaluation and offline use of tip finders."""
