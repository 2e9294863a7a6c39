"""Encodes arrays as video, for training on re-encoded copies."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
from av.video.stream import VideoStream

from sensiscan.media.colour import MIN_BT709_LINES, Pixels


def write_video(
    target: BinaryIO | Path | str,
    frames: Iterable[Pixels],
    *,
    fps: float,
    crf: int = 23,
    options: Mapping[str, str] | None = None,
) -> None:
    """Encode grey (H, W) or RGB (H, W, 3) frames deterministically, as H.264 in MP4.

    Every frame is scaled to the size of the first, rounded down to even numbers. `options` are
    passed to libx264.
    """
    with av.open(str(target) if isinstance(target, Path) else target, "w", "mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)
        settings = {"preset": "veryfast", "crf": str(crf), **(options or {})}
        stream: VideoStream = container.add_stream("h264", rate, settings)
        stream.codec_context.thread_count = 1
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.height, stream.width = (max(2, side & ~1) for side in pixels.shape[:2])
            frame = convert_to_av_frame(pixels, stream.width, stream.height, "yuv420p")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def convert_to_av_frame(
    pixels: Pixels, width: int, height: int, pixel_format: str
) -> av.VideoFrame:
    """Return an untagged, limited-range frame, with the matrix that players assume for its size."""
    frame = av.VideoFrame.from_ndarray(pixels, "gray" if pixels.ndim == 2 else "rgb24")
    return frame.reformat(
        width,
        height,
        pixel_format,
        dst_colorspace="ITU709" if min(width, height) >= MIN_BT709_LINES else "ITU601",
        src_color_range="JPEG",
        dst_color_range="MPEG",
        threads=1,
    )
