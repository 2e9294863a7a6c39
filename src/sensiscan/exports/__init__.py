"""Writes a case as reports, tables, hash lists and copies of the evidence."""
