"""File signatures, and parsers that check a container's length and integrity. Nothing uses PyAV."""
