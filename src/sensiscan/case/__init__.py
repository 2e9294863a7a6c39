"""The SQLite case file. No other package runs SQL on it."""
