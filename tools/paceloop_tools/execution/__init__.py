"""Start-up and supervision of runs."""
