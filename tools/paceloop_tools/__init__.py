"""The command line and the offline tools."""
