"""Readers for archives and compressed files."""
