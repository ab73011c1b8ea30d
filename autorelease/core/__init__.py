"""Decides what to do with a job. No I/O, no clock and no HTCondor."""
