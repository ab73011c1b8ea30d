"""A running schedd and its collector."""
