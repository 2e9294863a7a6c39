"""Records examiners' decisions from the command line, and imports them from files."""
