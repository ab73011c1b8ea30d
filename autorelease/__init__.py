"""Gives HTCondor jobs that were killed for memory more of it, and releases them."""
