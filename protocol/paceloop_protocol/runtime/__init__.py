"""Process set-up that the plant and the controller share."""
