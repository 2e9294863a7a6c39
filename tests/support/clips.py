"""Generates, writes and decodes small test videos."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from sensiscan.media.encoder import convert_to_av_frame, write_video
from sensiscan.media.video_reader import DecodedFrame, DecodeRequirements, VideoReader

_PIXEL_FORMATS = {"gif": "rgb8", "mjpeg": "yuvj420p", "apng": "rgb24", "png": "rgb24"}
_FAST_ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "18"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:frame-threads=1"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
}
_AUDIO_SAMPLE_RATE = 48_000


def generate_moving_square(count, width=96, height=64):
    """Yield grey frames in which a bright square crosses a fixed, textured background."""
    background = np.random.default_rng(0).integers(40, 90, (height, width), dtype=np.uint8)
    side = min(width, height) // 4
    for index in range(count):
        frame = background.copy()
        left = 2 * index % (width - side)
        frame[side : 2 * side, left : left + side] = 230
        yield frame


def generate_tone(seconds, frequency=440):
    """Return a sine wave, for the `audio` of a clip."""
    time = np.arange(round(seconds * _AUDIO_SAMPLE_RATE)) / _AUDIO_SAMPLE_RATE
    return (0.5 * np.sin(2 * np.pi * frequency * time)).astype(np.float32)


def read_clip(path, **requirements):
    """Return the frames, audio blocks and coverage. The default is motion and sampled frames."""
    requirements = DecodeRequirements(**requirements or {"motion": True, "sampled_frames": True})
    with Path(path).open("rb") as file, VideoReader(file, Path(path).name, requirements) as video:
        items = list(video)
    frames = [item for item in items if isinstance(item, DecodedFrame)]
    return frames, [item for item in items if not isinstance(item, DecodedFrame)], video.coverage


def write_clip(path, frames, fps=25, *, crf=18, gop=None, **variant):
    """Write grey or RGB frames and return the path.

    The default is H.264 in MP4, whatever the name. See `write_variant` for anything else.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"g": str(gop), "sc_threshold": "0"} if gop else {}
    if variant:
        write_variant(
            path, frames, fps, **variant | {"options": options | variant.get("options", {})}
        )
    else:
        write_video(path, frames, fps=fps, crf=crf, options=options)
    return path


def write_variant(
    path,
    frames,
    fps,
    *,
    container="mp4",
    codec="libx264",
    pixel_format=None,
    options=None,
    container_options=None,
    audio=None,
    audio_codec="aac",
    rotation=0,
    mirrored=False,
    times=None,
    tags=None,
    second_track=None,
    **codec_settings,
):
    """`audio` is mono at 48 kHz; `rotation` is anticlockwise; `times` are per frame, in seconds."""
    rate = Fraction(fps).limit_denominator(1001)
    time_base = 1 / rate if times is None else Fraction(1, 1000)
    pixel_format = pixel_format or _PIXEL_FORMATS.get(codec, "yuv420p")
    with av.open(
        str(path), "w", container, container_options=container_options, metadata_encoding="latin-1"
    ) as output:
        output.metadata.update(tags or {})
        tracks = []
        for track_frames in [frames] if second_track is None else [frames, second_track]:
            track_frames = list(track_frames)
            stream = output.add_stream(
                codec, rate, _FAST_ENCODER_OPTIONS.get(codec, {}) | (options or {})
            )
            stream.height, stream.width = track_frames[0].shape[:2]
            stream.pix_fmt = pixel_format
            settings = {"thread_count": 1, "time_base": time_base} | codec_settings
            for name, value in settings.items():
                setattr(stream.codec_context, name, value)
            if rotation or mirrored:
                stream.set_display_rotation(rotation, hflip=mirrored)
            tracks.append((stream, track_frames))
        if audio is not None:
            audio_stream = output.add_stream(audio_codec, _AUDIO_SAMPLE_RATE, layout="mono")
        output.start_encoding()
        packets = [] if audio is None else _encode_audio(audio_stream, audio)
        for stream, track_frames in tracks:
            for index, pixels in enumerate(track_frames):
                frame = _create_av_frame(pixels, stream, pixel_format)
                frame.pts = index if times is None else round(times[index] * 1000)
                frame.time_base = time_base
                packets += stream.encode(frame)
            packets += stream.encode(None)
        output.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))


def _create_av_frame(pixels, stream, pixel_format):
    if pixel_format.startswith(("yuv4", "yuyv")):
        return convert_to_av_frame(pixels, stream.width, stream.height, pixel_format)
    rgb = np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels
    return av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
        format=pixel_format, dst_color_range="JPEG"
    )


def _encode_audio(stream, samples):
    frame = av.AudioFrame.from_ndarray(np.asarray(samples, np.float32)[None], "flt", "mono")
    frame.sample_rate, frame.pts, frame.time_base = (
        _AUDIO_SAMPLE_RATE,
        0,
        Fraction(1, _AUDIO_SAMPLE_RATE),
    )
    return stream.encode(frame) + stream.encode(None)
