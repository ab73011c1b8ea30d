"""Lines that make HTCondor retry a job by itself, with no agent."""
