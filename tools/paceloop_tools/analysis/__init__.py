"""Numbers and files derived from run logs."""
