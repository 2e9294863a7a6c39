"""Readers for file systems."""
