"""Readers for disk image formats and partition tables."""
