"""Decides which frame rate to assume where timestamps are missing or implausible."""

from av.video.stream import VideoStream

from sensiscan.media.timestamps import MIN_FRAME_STEP_SECONDS, FramePacing

_MIN_FPS, _DEFAULT_FPS, _MAX_FPS = 0.1, 25, 240
_MIN_NORMAL_FPS, _MAX_NORMAL_FPS, _MAX_SLOW_MOTION_FPS = 5, 65, 245
_MAX_RATE_RATIO = 2.5
_MAX_DURATION_RATIO = 1.5


def estimate_frame_seconds(stream: VideoStream) -> float:
    fps = float(stream.guessed_rate or 0)
    return 1 / (fps if _MIN_FPS <= fps <= _MAX_FPS else _DEFAULT_FPS)


def estimate_pacing(stream: VideoStream) -> FramePacing:
    """Suspect a wrong time base if the container's rate is far above the bitstream's."""
    coded_fps = float(stream.codec_context.framerate or 0)
    rates = coded_fps, float(stream.guessed_rate or 0), _DEFAULT_FPS
    normal_fps = next(fps for fps in rates if _MIN_NORMAL_FPS <= fps <= _MAX_NORMAL_FPS)
    declared_fps = float(stream.average_rate or stream.guessed_rate or 0)
    max_fps: float = _MAX_SLOW_MOTION_FPS
    if coded_fps == normal_fps and not _matches_audio_duration(stream):
        max_fps = max(_MAX_NORMAL_FPS, _MAX_RATE_RATIO * coded_fps)
    min_step = 1 / _MAX_NORMAL_FPS if declared_fps > max_fps else MIN_FRAME_STEP_SECONDS
    return FramePacing(min_step, 1 / normal_fps)


def _matches_audio_duration(video: VideoStream) -> bool:
    video_seconds, *audio_seconds = (
        float((stream.duration or 0) * (stream.time_base or 0))
        for stream in (video, *video.container.streams.audio)
    )
    return any(0 < seconds < _MAX_DURATION_RATIO * video_seconds for seconds in audio_seconds)
