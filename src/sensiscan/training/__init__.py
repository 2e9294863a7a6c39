"""Trains and evaluates models on labelled videos. Scans never import this package."""
