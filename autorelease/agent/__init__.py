"""A pass over the queue. This is the only layer that writes to it."""
