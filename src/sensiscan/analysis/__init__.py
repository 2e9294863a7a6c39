"""Runs models over one decoded video and returns their timelines."""
