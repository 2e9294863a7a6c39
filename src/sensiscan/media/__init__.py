"""Decodes bytes to frames and audio samples. The only package that uses FFmpeg, through PyAV."""
