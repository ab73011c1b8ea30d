"""The commands that only read: explain, report and snippet."""
