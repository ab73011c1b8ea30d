"""What happened to a job, what happens next, and what to type."""
