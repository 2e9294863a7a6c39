"""Runs tasks in supervised worker processes, on this machine or on a Dask cluster."""

import logging

# Without a handler, logging would print warnings to stderr.
logging.getLogger("sensiscan").addHandler(logging.NullHandler())
