"""Job ads in files."""
