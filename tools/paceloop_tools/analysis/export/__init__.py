"""Export of run logs."""
