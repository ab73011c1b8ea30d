"""The command line: options in, text on the screen out."""
