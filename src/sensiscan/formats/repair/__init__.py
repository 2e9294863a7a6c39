"""Turns files that FFmpeg cannot read into ones that it can, in memory and without copying."""
