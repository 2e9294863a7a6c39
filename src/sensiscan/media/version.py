"""The version of FFmpeg in use. A PyAV built from source may be linked with any version."""

import av

FFMPEG_VERSION: str = av.ffmpeg_version_info
