"""Speaks HTCondor: its bindings, its ads and its expressions."""
