"""Applies the carver to evidence: the unconsumed ranges of a file, and a container's remainder."""
