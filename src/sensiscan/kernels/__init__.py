"""Numeric feature computation on NumPy arrays. The only package that uses cffi."""
