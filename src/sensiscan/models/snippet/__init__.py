"""Models that classify short snippets of video and fuse their scores."""
