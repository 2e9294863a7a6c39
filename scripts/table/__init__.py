"""The inputs, measurements and rows of the table that bench.py prints."""
