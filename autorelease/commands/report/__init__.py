"""What memory holds cost, and what to request next time."""
