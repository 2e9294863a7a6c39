"""Models that score individual frames with an image classifier."""
