"""Discovers files in the evidence, dispatches them to workers and stores the results."""
