"""Extracts the files that e-mail, PDF and SQLite files hold, while those are searched."""
