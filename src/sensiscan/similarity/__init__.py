"""Perceptual fingerprints, and the search for altered copies among them."""
