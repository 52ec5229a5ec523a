"""Training of controllers from run logs and closed-loop rollouts."""
