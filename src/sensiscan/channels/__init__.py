"""Channels, which compute timestamped features from decoded frames or audio."""
