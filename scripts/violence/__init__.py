"""The stages of scripts/train_violence.py."""
