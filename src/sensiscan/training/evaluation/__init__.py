"""Measures the accuracy of recipes and stored models."""
